#include "format/fork_batch_norm.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <string>
#include <string_view>

namespace doppio {
namespace {

constexpr int kStatisticBlobs = 3;

// The field of BatchNormParameter that carries the net's setting to the layer. It is not in the
// schema, since no file may set it.
constexpr int kGroupSizeField = 1004;

// Tells of each cause once.
class Notices {
 public:
  explicit Notices(NetDefinition& definition) : definition_(definition) {}

  void Add(int layer, std::string_view field, std::string_view why) {
    if (!told_.insert(why).second) return;
    definition_.notices.push_back(fmt::format("{}: layer \"{}\": {} has no effect: {}",
                                              definition_.layer_origins[layer].Where(field),
                                              definition_.net.layer(layer).name(), field, why));
  }

 private:
  NetDefinition& definition_;
  std::set<std::string_view> told_;
};

// Intel's engines merge the two layers, and start the gain and offset from BatchNorm's fillers.
void MoveFillers(NetDefinition& definition, int norm, int scale, Notices& notices) {
  caffe::BatchNormParameter& from = *definition.net.mutable_layer(norm)->mutable_batch_norm_param();
  caffe::ScaleParameter& to = *definition.net.mutable_layer(scale)->mutable_scale_param();
  const TextOrigin from_origin = definition.layer_origins[norm].Nested("batch_norm_param");
  TextOrigin to_origin = definition.layer_origins[scale].Nested("scale_param");
  if (to.has_filler()) {
    notices.Add(scale, "scale_param.filler",
                "the filler of the BatchNorm before it takes its place");
  }
  to.set_allocated_filler(from.release_filler());
  to_origin = to_origin.Redirect("filler", from_origin, "filler");
  if (from.has_bias_filler() && !to.bias_term()) {
    notices.Add(norm, "batch_norm_param.bias_filler", "the Scale after it has no bias_term");
    from.clear_bias_filler();
  } else if (from.has_bias_filler()) {
    to.set_allocated_bias_filler(from.release_bias_filler());
    to_origin = to_origin.Redirect("bias_filler", from_origin, "bias_filler");
  }
  definition.layer_origins[scale] =
      definition.layer_origins[scale].WithNested("scale_param", to_origin);
}

// NVIDIA Caffe does so whatever the file says, and its own examples say lr_mult: 1.
void FreezeStatistics(caffe::LayerParameter& layer, int index, Notices& notices) {
  for (int i = 0; i < std::min(layer.param_size(), kStatisticBlobs); ++i) {
    caffe::ParamSpec& param = *layer.mutable_param(i);
    if (param.lr_mult() != 0) {
      notices.Add(index, "param", "the gain and the offset take the fourth and fifth `param`");
    }
    param.set_lr_mult(0);
    param.set_decay_mult(0);
  }
}

}  // namespace

std::map<int, int> FindScales(const caffe::NetParameter& net) {
  std::map<int, int> scales;
  std::map<std::string_view, int> norm_of_blob;
  std::set<int> consumed;
  for (int i = 0; i < net.layer_size(); ++i) {
    const caffe::LayerParameter& layer = net.layer(i);
    for (const std::string& bottom : layer.bottom()) {
      const auto norm = norm_of_blob.find(bottom);
      if (norm == norm_of_blob.end()) continue;
      const bool is_first = consumed.insert(norm->second).second;
      if (is_first && layer.type() == "Scale" && layer.bottom_size() == 1) {
        scales[norm->second] = i;
      } else {
        scales.erase(norm->second);
      }
    }
    for (const std::string& top : layer.top()) {
      norm_of_blob.erase(top);
      if (layer.type() == "BatchNorm") norm_of_blob[top] = i;
    }
  }
  return scales;
}

bool OwnsGain(const caffe::BatchNormParameter& settings) {
  return settings.scale_bias() || settings.has_scale_filler() || settings.has_bias_filler() ||
         settings.has_filler();
}

int64_t StatisticsGroupSize(const caffe::BatchNormParameter& settings) {
  const google::protobuf::UnknownFieldSet& fields = settings.unknown_fields();
  for (int i = fields.field_count() - 1; i >= 0; --i) {
    const google::protobuf::UnknownField& field = fields.field(i);
    if (field.number() == kGroupSizeField &&
        field.type() == google::protobuf::UnknownField::TYPE_VARINT) {
      return static_cast<int64_t>(field.varint());
    }
  }
  return 0;
}

void ResolveForkBatchNorms(NetDefinition& definition) {
  const std::map<int, int> scales = FindScales(definition.net);
  Notices notices(definition);
  for (int i = 0; i < definition.net.layer_size(); ++i) {
    caffe::LayerParameter& layer = *definition.net.mutable_layer(i);
    if (layer.type() != "BatchNorm") continue;
    if (const uint32_t samples = definition.net.bn_stats_batch_size(); samples > 0) {
      layer.mutable_batch_norm_param()->mutable_unknown_fields()->AddVarint(kGroupSizeField,
                                                                            samples);
    }
    const caffe::BatchNormParameter& p = layer.batch_norm_param();
    if (p.has_filler() && !p.scale_bias() && !p.has_scale_filler() && scales.contains(i)) {
      MoveFillers(definition, i, scales.at(i), notices);
    }
    if (OwnsGain(p)) FreezeStatistics(layer, i, notices);
  }
}

}  // namespace doppio
