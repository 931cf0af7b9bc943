#include "format/weights/hdf5_weights.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "format/io/hdf5_reader.h"

namespace doppio {
namespace {

// Blob I of a layer is the dataset data/LAYER/I, so each "/" in a layer's name nests a group. A
// part of the name that HDF5 would drop ("" or "."), or that would pass for a blob of the layer
// above it, gets this prefix. So does one that already looks escaped.
constexpr char kEscape = '%';

constexpr size_t kMaxIndexDigits = 4;
constexpr const char* kClassNames = "class_names";  // This dataset has a line for each class.

bool IsNumber(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

bool NeedsEscape(std::string_view part, bool is_first) {
  part.remove_prefix(std::min(part.find_first_not_of(kEscape), part.size()));
  return part.empty() || part == "." || (!is_first && IsNumber(part));
}

// Returns `path` with `change` applied to each part that needs the escape prefix.
template <typename Change>
std::string MapPartsNeedingEscape(std::string_view path, Change change) {
  std::string result;
  for (size_t begin = 0; begin <= path.size();) {
    const size_t end = std::min(path.find('/', begin), path.size());
    const std::string part(path.substr(begin, end - begin));
    if (begin > 0) result += '/';
    result += NeedsEscape(part, begin == 0) ? change(part) : part;
    begin = end + 1;
  }
  return result;
}

std::string GroupOfLayer(std::string_view layer) {
  return MapPartsNeedingEscape(layer, [](const std::string& part) { return kEscape + part; });
}

std::string LayerOfGroup(std::string_view group) {
  return MapPartsNeedingEscape(group, [](const std::string& part) {
    return part.substr(part.starts_with(kEscape) ? 1 : 0);
  });
}

void WriteLayer(const WeightsToWrite::Layer& layer, Hdf5Writer& writer) {
  // Caffe would count the empty group of "conv1/relu" as a blob of "conv1".
  if (layer.blobs.empty() && layer.name.find('/') != std::string::npos) return;
  const std::string group = GroupOfLayer(layer.name);
  writer.AddGroup("data/" + group);
  for (size_t i = 0; i < layer.blobs.size(); ++i) {
    const std::optional<BlobSource>& blob = layer.blobs[i];
    if (!blob) continue;
    const int64_t count = blob->shape.Count();
    writer.AddFloats(fmt::format("data/{}/{}", group, i), blob->shape, blob->data(0, count));
    if (!blob->diff) continue;
    writer.AddFloats(fmt::format("diff/{}/{}", group, i), blob->shape, blob->diff(0, count));
  }
}

}  // namespace

WeightsFile ReadHdf5Weights(InputFile& file) {
  const Hdf5Reader reader(file, FileKind::kWeights);
  std::map<std::string, std::vector<std::optional<StoredBlob>>> blobs_of_group;
  std::set<std::string> outer_groups;
  for (const auto& [name, is_group] : reader.ListRecursively("data")) {
    const size_t slash = name.rfind('/');
    const bool is_nested = slash != std::string::npos;
    if (is_group) {
      blobs_of_group.try_emplace(name);
      if (is_nested) outer_groups.insert(name.substr(0, slash));
      continue;
    }
    const std::string digits = name.substr(slash + 1);
    reader.Require(is_nested && IsNumber(digits) && digits.size() <= kMaxIndexDigits,
                   "data/" + name);
    auto& blobs = blobs_of_group[name.substr(0, slash)];
    const size_t index = std::stoul(digits);
    blobs.resize(std::max(blobs.size(), index + 1));
    blobs[index] = reader.ReadBlob("data/" + name);
  }
  reader.Require(!blobs_of_group.empty(), "data");

  WeightsFile weights;
  for (auto& [group, blobs] : blobs_of_group) {
    if (blobs.empty() && outer_groups.contains(group)) continue;
    weights.layers.push_back({LayerOfGroup(group), std::move(blobs)});
  }
  if (reader.Has(kClassNames)) weights.class_names = Split(reader.ReadString(kClassNames), '\n');
  return weights;
}

void AddWeights(const WeightsToWrite& weights, Hdf5Writer& writer) {
  writer.AddGroup("data");
  for (const WeightsToWrite::Layer& layer : weights.layers) WriteLayer(layer, writer);
  if (weights.class_names.empty()) return;
  writer.AddString(kClassNames, fmt::format("{}", fmt::join(weights.class_names, "\n")));
}

void RequireDistinctNames(const WeightsToWrite& weights, const std::string& path) {
  std::set<std::string> names;
  for (const WeightsToWrite::Layer& layer : weights.layers) {
    if (layer.blobs.empty() || names.insert(layer.name).second) continue;
    throw Error(
        path,
        fmt::format("two layers with weights are named \"{}\", and HDF5 stores them by name",
                    layer.name),
        "give each layer a name of its own");
  }
}

}  // namespace doppio
