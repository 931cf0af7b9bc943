#include "export/export_notes.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <sstream>

#include "format/prototxt/one_line_text.h"
#include "format/prototxt/prototxt.h"
#include "layers/layer_settings.h"

namespace doppio {
namespace {

// A note is this mark, a word that says its kind, a colon, and the fields of a layer.
constexpr std::string_view kNoteMark = "# For caffe predict, ";
constexpr std::string_view kOutputNote = "output";
constexpr auto kColorNotes = std::to_array<std::string_view>({"grey", "bgr", "rgb", "colour"});

Error DamagedNote(const std::string& where) {
  return {where, "this note of caffe export has been changed, and cannot be read",
          "export the net again"};
}

caffe::LayerParameter ParseNoteFields(const std::string& where, const std::string& fields) {
  caffe::NetParameter net;
  ParsePrototxtFlag(where, fmt::format("layer {{ {} }}", fields), net);
  if (net.layer_size() != 1 || net.layer(0).top_size() != 1) throw DamagedNote(where);
  return net.layer(0);
}

}  // namespace

ImageNote ImageNote::Of(const caffe::LayerParameter& source, const Preprocessing& steps,
                        bool with_arithmetic) {
  ImageNote note{.colors = steps.rgb ? "rgb" : "bgr"};
  if (steps.unknown_order) note.colors = "colour";
  if (steps.stored.channels == 1) note.colors = "grey";
  note.layer.add_top(steps.blob);
  if (steps.stored.height > 0) {
    note.layer.mutable_image_data_param()->set_new_height(steps.stored.height);
    note.layer.mutable_image_data_param()->set_new_width(steps.stored.width);
  }
  caffe::TransformationParameter transform = source.transform_param();
  transform.clear_mirror();
  transform.clear_mirror_mode();
  transform.clear_color_jitter_param();
  transform.clear_random_rotation_param();
  transform.clear_random_erasing_param();
  transform.clear_trivial_augment();
  if (!with_arithmetic) {
    transform.clear_mean_file();
    transform.clear_mean_value();
    transform.clear_scale();
    transform.clear_std_value();
  }
  if (transform.ByteSizeLong() > 0) *note.layer.mutable_transform_param() = transform;
  return note;
}

Preprocessing ImageNote::Steps(std::optional<bool> rgb) const {
  NetDefinition source;
  source.origin = ParsePrototxtFlag(where, "", source.net);
  source.layer_origins = {source.origin};
  caffe::LayerParameter& reader = *source.net.add_layer() = layer;
  reader.set_name(layer.top(0));
  reader.set_type("ImageData");
  reader.set_phase(caffe::TEST);
  caffe::ImageDataParameter& p = *reader.mutable_image_data_param();
  p.set_source(where);  // It is never opened, since the hints give the size.
  CheckLayerSettings(source, 0);
  const Shape batch{1, colors == "grey" ? 1 : 3, p.new_height(), p.new_width()};
  Preprocessing steps = Preprocessing::Of(source, {batch, rgb.value_or(colors == "rgb")});
  if (colors == "colour" && !rgb) {
    steps.unknown_order = Error(
        where, "the store that the net was trained on did not say whether red or blue comes first",
        kSayTheOrder);
  }
  return steps;
}

ExportNotes ExportNotes::Of(const InputFile& file) {
  ExportNotes notes;
  std::string text = file.content;
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  std::istringstream lines(text);
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    line.erase(0, line.find_first_not_of(" \t"));
    if (!line.starts_with(kNoteMark)) continue;
    const std::string where = fmt::format("{}:{}", file.path, number);
    const size_t colon = line.find(':');
    if (colon == std::string::npos) throw DamagedNote(where);
    const std::string kind = line.substr(kNoteMark.size(), colon - kNoteMark.size());
    caffe::LayerParameter layer = ParseNoteFields(where, line.substr(colon + 1));
    if (kind == kOutputNote) {
      notes.output = layer.top(0);
      continue;
    }
    if (std::ranges::count(kColorNotes, kind) == 0) throw DamagedNote(where);
    if (layer.transform_param().has_mean_file()) {
      std::string& mean = *layer.mutable_transform_param()->mutable_mean_file();
      mean = std::filesystem::path(file.path).parent_path() / mean;
    }
    notes.images.push_back({kind, layer, where});
  }
  return notes;
}

std::string ExportNotes::ToComments() const {
  std::string text;
  const auto add = [&](std::string_view kind, const caffe::LayerParameter& layer) {
    text += fmt::format("{}{}: {}\n", kNoteMark, kind, OneLineText(layer));
  };
  for (const ImageNote& image : images) add(image.colors, image.layer);
  caffe::LayerParameter last;
  last.add_top(output);
  if (!output.empty()) add(kOutputNote, last);
  return text;
}

}  // namespace doppio
