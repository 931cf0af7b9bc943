#include "format/prototxt/old_layers.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/problems.h"
#include "base/utf8.h"
#include "format/io/protobuf_versions.h"
#include "format/prototxt/old_layer_types.h"

namespace doppio {
namespace {

using caffe::LayerParameter;
using caffe::V0LayerParameter;
using caffe::V1LayerParameter;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// A layer in the current syntax, and where its parts were written.
struct Layer {
  LayerParameter message;
  TextOrigin origin;

  Error Fault(std::string_view field, std::string_view cause, std::string_view fix) const {
    return LayerOrigin{Printable(message.name()), Printable(message.type()), origin.Where(field)}
        .Fault(cause, fix);
  }
  Message& Block(const std::string& name) {
    return *LayerParameter::GetReflection()->MutableMessage(
        &message, LayerParameter::descriptor()->FindFieldByName(name));
  }
};

std::vector<const FieldDescriptor*> WrittenFields(const Message& message) {
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  return fields;
}

// Gives `name` in the layer's `block` the value that `field` has in `from`, and its place. It goes
// through text, since the two may differ in sign, in their enum or in being repeated.
void CopyIntoBlock(const Message& from, const TextOrigin& from_origin, const FieldDescriptor& field,
                   const std::string& block, const std::string& name, Layer& layer) {
  using google::protobuf::TextFormat;
  layer.origin = layer.origin.WithNested(
      block, layer.origin.Nested(block).Redirect(name, from_origin, field.name()));
  std::string value;
  TextFormat::PrintFieldValueToString(from, &field, -1, &value);
  Message& to = layer.Block(block);
  const ProtobufSilencer silencer;
  if (!TextFormat::ParseFieldValueFromString(field.message_type() ? "{" + value + "}" : value,
                                             to.GetDescriptor()->FindFieldByName(name), &to)) {
    throw layer.Fault(block + "." + name, fmt::format("{} cannot be {}", field.name(), value),
                      "write a whole number from 0 up");
  }
}

// Entry i of each old list belongs to `param` i.
template <typename Old>
void CopyBlobSettings(const Old& old, const TextOrigin& origin, Layer& layer) {
  auto& params = *layer.message.mutable_param();
  while (params.size() < std::max(old.blobs_lr_size(), old.weight_decay_size())) params.Add();
  for (int i = 0; i < old.blobs_lr_size(); ++i) params[i].set_lr_mult(old.blobs_lr(i));
  for (int i = 0; i < old.weight_decay_size(); ++i) params[i].set_decay_mult(old.weight_decay(i));
  if (layer.origin.Has("param") || params.empty()) return;
  const bool by_rate = old.blobs_lr_size() >= old.weight_decay_size();
  layer.origin = layer.origin.Redirect("param", origin, by_rate ? "blobs_lr" : "weight_decay");
}

// ---- V1 ----

// The block of a type that V0 has, or "".
std::string BlockOfType(const std::string& type) {
  static const std::map<std::string, std::string> kBlocks = {
      {"Concat", "concat_param"},
      {"Convolution", "convolution_param"},
      {"Data", "data_param"},
      {"Dropout", "dropout_param"},
      {"HDF5Data", "hdf5_data_param"},
      {"Im2col", "convolution_param"},
      {"ImageData", "image_data_param"},
      {"InfogainLoss", "infogain_loss_param"},
      {"InnerProduct", "inner_product_param"},
      {"LRN", "lrn_param"},
      {"Pooling", "pooling_param"},
      {"WindowData", "window_data_param"},
  };
  const auto found = kBlocks.find(type);
  return found == kBlocks.end() ? "" : found->second;
}

bool IsTransformField(std::string_view name) {
  return name == "scale" || name == "mean_file" || name == "crop_size" || name == "mirror";
}

void MoveTransformFields(Layer& layer) {
  const std::string block = BlockOfType(layer.message.type());
  const FieldDescriptor* descriptor = LayerParameter::descriptor()->FindFieldByName(block);
  if (descriptor == nullptr ||
      !LayerParameter::GetReflection()->HasField(layer.message, descriptor)) {
    return;
  }
  Message& old = layer.Block(block);
  for (const FieldDescriptor* field : WrittenFields(old)) {
    if (!IsTransformField(field->name())) continue;
    CopyIntoBlock(old, layer.origin.Nested(block), *field, "transform_param",
                  std::string(field->name()), layer);
    old.GetReflection()->ClearField(&old, field);
  }
}

// Converts a V1 layer, and moves the blobs out of `old`.
Layer FromV1(V1LayerParameter& old, const TextOrigin& origin) {
  Layer layer{.origin = origin};
  LayerParameter& message = layer.message;
  if (old.has_name()) message.set_name(old.name());
  if (old.type() != V1LayerParameter::NONE) {
    message.set_type(CurrentLayerType(V1LayerParameter::LayerType_Name(old.type())));
  }
  *message.mutable_bottom() = old.bottom();
  *message.mutable_top() = old.top();
  *message.mutable_include() = old.include();
  *message.mutable_exclude() = old.exclude();
  *message.mutable_loss_weight() = old.loss_weight();
  message.mutable_blobs()->Swap(old.mutable_blobs());
  for (const FieldDescriptor* field : WrittenFields(old)) {
    if (!field->name().ends_with("_param")) continue;
    layer.Block(std::string(field->name()))
        .CopyFrom(V1LayerParameter::GetReflection()->GetMessage(old, field));
  }
  for (int i = 0; i < std::max(old.param_size(), old.blob_share_mode_size()); ++i) {
    caffe::ParamSpec& param = *message.add_param();
    if (i < old.param_size()) param.set_name(old.param(i));
    if (i < old.blob_share_mode_size()) {
      param.set_share_mode(static_cast<caffe::ParamSpec::DimCheckMode>(old.blob_share_mode(i)));
    }
  }
  CopyBlobSettings(old, origin, layer);
  MoveTransformFields(layer);
  return layer;
}

// ---- V0 ----

std::string CurrentFieldName(const std::string& name) {
  static const std::map<std::string, std::string> kRenamed = {
      {"biasterm", "bias_term"},   {"kernelsize", "kernel_size"}, {"meanfile", "mean_file"},
      {"batchsize", "batch_size"}, {"cropsize", "crop_size"},     {"shuffle_images", "shuffle"},
  };
  if (const auto found = kRenamed.find(name); found != kRenamed.end()) return found->second;
  return name.starts_with("det_") ? name.substr(4) : name;
}

// The block that takes a V0 layer's flat field, or "" if the layer's type does not read it.
std::string BlockOfField(const std::string& type, const std::string& name) {
  if (IsTransformField(name)) return "transform_param";
  if (name == "shuffle" && type != "ImageData") return "";
  const std::string block = BlockOfType(type);
  const FieldDescriptor* descriptor = LayerParameter::descriptor()->FindFieldByName(block);
  return descriptor != nullptr && descriptor->message_type()->FindFieldByName(name) ? block : "";
}

// Upgrades the layers of one net in order, since a V0 padding layer becomes its consumers' `pad`.
class Upgrader {
 public:
  explicit Upgrader(NetDefinition& definition) : definition_(definition) {}

  void Add(V1LayerParameter& old, const TextOrigin& origin) {
    Layer layer = FromV1(old, origin);
    if (old.has_layer()) AddV0Fields(*old.mutable_layer(), origin.Nested("layer"), layer);
    TakePadding(layer);
    for (const std::string& top : old.top()) paddings_.erase(top);
    if (old.layer().type() == "padding") {
      if (old.bottom_size() != 1 || old.top_size() != 1) {
        throw layer.Fault("top", "a padding layer takes one bottom and one top", "give it those");
      }
      paddings_[old.top(0)] = {old.bottom(0), old.layer(), origin.Nested("layer")};
      return;
    }
    *definition_.net.add_layer() = std::move(layer.message);
    definition_.layer_origins.push_back(layer.origin);
  }

  // As in Caffe, a V0 field on the wrong type of layer draws a warning and no more.
  void NoticeIdleFields() {
    if (idle_fields_.empty()) return;
    definition_.notices.push_back(
        fmt::format("{}: these V0 fields have no effect on their layer's type: {}", first_idle_,
                    fmt::join(idle_fields_, ", ")));
  }

 private:
  struct Padding {
    std::string bottom;
    V0LayerParameter layer;
    TextOrigin origin;
  };

  void AddV0Fields(V0LayerParameter& old, const TextOrigin& origin, Layer& layer) {
    for (const char* field : {"name", "type", "blobs", "hdf5_output_param"}) {
      layer.origin = layer.origin.Redirect(field, origin, field);
    }
    if (old.has_name()) layer.message.set_name(old.name());
    layer.message.set_type(old.type());
    if (old.type() == "padding") return;
    const std::string type = CurrentV0LayerType(old.type());
    if (type.empty()) {
      throw layer.Fault("type", "the V0 syntax has no such layer type",
                        R"(use a V0 type, such as "conv", "pool", "relu" or "innerproduct")");
    }
    layer.message.set_type(type);
    layer.message.mutable_blobs()->Swap(old.mutable_blobs());
    CopyBlobSettings(old, origin, layer);
    if (old.has_hdf5_output_param()) {
      *layer.message.mutable_hdf5_output_param() = old.hdf5_output_param();
    }
    for (const FieldDescriptor* field : WrittenFields(old)) {
      const std::string name = CurrentFieldName(std::string(field->name()));
      const bool is_done =
          field->is_repeated() || LayerParameter::descriptor()->FindFieldByName(name) != nullptr;
      if (is_done) continue;
      if (const std::string block = BlockOfField(type, name); !block.empty()) {
        CopyIntoBlock(old, origin, *field, block, name, layer);
        continue;
      }
      if (idle_fields_.empty()) first_idle_ = origin.Where(field->name());
      idle_fields_.emplace(field->name());
    }
  }

  void TakePadding(Layer& layer) const {
    LayerParameter& message = layer.message;
    for (std::string& bottom : *message.mutable_bottom()) {
      const auto found = paddings_.find(bottom);
      if (found == paddings_.end()) continue;
      if ((message.type() != "Convolution" && message.type() != "Pooling") ||
          message.bottom_size() != 1) {
        throw layer.Fault(
            "bottom", fmt::format("bottom \"{}\" comes from a padding layer", Printable(bottom)),
            "feed padding only to a conv or pool layer that has one bottom");
      }
      const Padding& padding = found->second;
      bottom = padding.bottom;
      if (message.has_convolution_param()) message.mutable_convolution_param()->clear_pad();
      CopyIntoBlock(padding.layer, padding.origin,
                    *V0LayerParameter::descriptor()->FindFieldByName("pad"),
                    BlockOfType(message.type()), "pad", layer);
    }
  }

  NetDefinition& definition_;
  std::map<std::string, Padding> paddings_;  // By their tops.
  std::set<std::string> idle_fields_;
  std::string first_idle_;
};

void PlaceCurrentLayers(NetDefinition& definition, Problems& problems) {
  for (int i = 0; i < definition.net.layer_size() && !problems.full(); ++i) {
    const LayerParameter& layer = definition.net.layer(i);
    const TextOrigin& origin =
        definition.layer_origins.emplace_back(definition.origin.Nested("layer", i));
    if (const std::string type = CurrentLayerType(layer.type()); type != layer.type()) {
      problems.Add(LayerOrigin{layer.name(), layer.type(), origin.Where("type")}.Fault(
          "the type is spelled as in the old `layers` syntax",
          fmt::format("write type: \"{}\"", type)));
    }
  }
}

Error MixtureFault(const NetDefinition& definition) {
  const V1LayerParameter& old = definition.net.layers(0);
  const std::string type = old.has_layer()
                               ? CurrentV0LayerType(old.layer().type())
                               : CurrentLayerType(V1LayerParameter::LayerType_Name(old.type()));
  return {definition.origin.Where("layers"),
          fmt::format("the net mixes old `layers` blocks with `layer` blocks, as at {}",
                      definition.origin.Where("layer")),
          fmt::format("write every layer as `layer`, this one with type: \"{}\"; or take the new "
                      "ones out, run upgrade_net_proto_text and put them back",
                      type)};
}

}  // namespace

void UpgradeLayers(NetDefinition& definition) {
  caffe::NetParameter& net = definition.net;
  if (!net.layers().empty() && !net.layer().empty()) throw MixtureFault(definition);
  Problems problems;
  PlaceCurrentLayers(definition, problems);
  Upgrader upgrader(definition);
  for (int i = 0; i < net.layers_size() && !problems.full(); ++i) {
    problems.Try(
        [&] { upgrader.Add(*net.mutable_layers(i), definition.origin.Nested("layers", i)); });
  }
  problems.ThrowIfAny();
  upgrader.NoticeIdleFields();
  net.clear_layers();
}

}  // namespace doppio
