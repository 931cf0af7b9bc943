#include "format/prototxt/fork_batch_norm.h"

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
constexpr int kGroupSizeField = 1999;

// Adds notices to a NetDefinition, only once for each cause.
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

// Returns the innermost engine that is named (by the settings, the layer or the net), or "".
std::string_view EngineOf(const caffe::NetParameter& net, const caffe::LayerParameter& layer) {
  const std::string& own = layer.batch_norm_param().engine();
  if (!own.empty() && own != "DEFAULT") return own;
  return layer.engine().empty() ? net.engine() : layer.engine();
}

bool IsMkl(std::string_view engine) { return engine.starts_with("MKL"); }

// Whether Intel Caffe would give the layer a gain. Its default engine is MKLDNN, so a layer that
// names no engine gets one if it has any of Intel's settings for it.
bool HasIntelGain(const caffe::BatchNormParameter& p, std::string_view engine) {
  if (!p.use_weight_bias()) return false;
  return IsMkl(engine) || p.has_filler() ||
         (engine.empty() && (p.has_use_weight_bias() || p.has_bias_term()));
}

// Drops Intel's settings from a layer to which they give no gain.
void DropIntelSettings(caffe::BatchNormParameter& p, int index, Notices& notices) {
  if (!p.use_weight_bias()) {
    constexpr std::string_view kWhy = "use_weight_bias is false";
    if (p.has_filler()) notices.Add(index, "batch_norm_param.filler", kWhy);
    if (p.has_bias_filler()) notices.Add(index, "batch_norm_param.bias_filler", kWhy);
    p.clear_filler();
    p.clear_bias_filler();
  } else if (p.has_use_weight_bias()) {
    notices.Add(index, "batch_norm_param.use_weight_bias", "only the MKL engines read it");
  }
  p.clear_use_weight_bias();
  if (!OwnsGain(p)) p.clear_bias_term();
}

bool IsConstant(const caffe::FillerParameter& filler, float value) {
  return filler.type() == "constant" && filler.value() == value;
}

// The MKL engines never read the fillers of a Scale layer that they merge.
void DropScaleFillers(caffe::ScaleParameter& p, int index, Notices& notices) {
  constexpr std::string_view kWhy = "under an MKL engine the BatchNorm's fillers start this blob";
  if (p.has_filler() && !IsConstant(p.filler(), 1)) notices.Add(index, "scale_param.filler", kWhy);
  if (!IsConstant(p.bias_filler(), 0)) notices.Add(index, "scale_param.bias_filler", kWhy);
  p.clear_filler();
  p.clear_bias_filler();
}

// Intel's engines merge the two layers. Here the Scale stays, and takes over the BatchNorm's
// settings for the gain and the offset.
void MoveGainToScale(NetDefinition& definition, int norm, int scale, Notices& notices) {
  caffe::LayerParameter& norm_layer = *definition.net.mutable_layer(norm);
  caffe::LayerParameter& scale_layer = *definition.net.mutable_layer(scale);
  caffe::BatchNormParameter& from = *norm_layer.mutable_batch_norm_param();
  caffe::ScaleParameter& to = *scale_layer.mutable_scale_param();
  const TextOrigin from_origin = definition.layer_origins[norm].Nested("batch_norm_param");
  TextOrigin to_origin = definition.layer_origins[scale].Nested("scale_param");
  if (from.has_filler()) {
    if (to.has_filler()) {
      notices.Add(scale, "scale_param.filler",
                  "the filler of the BatchNorm before it takes its place");
    }
    to.set_allocated_filler(from.release_filler());
    to_origin = to_origin.Redirect("filler", from_origin, "filler");
  }
  if (from.has_bias_filler() && !to.bias_term()) {
    notices.Add(norm, "batch_norm_param.bias_filler", "the Scale after it has no bias_term");
    from.clear_bias_filler();
  } else if (from.has_bias_filler()) {
    to.set_allocated_bias_filler(from.release_bias_filler());
    to_origin = to_origin.Redirect("bias_filler", from_origin, "bias_filler");
  }
  if (from.has_bias_term() && from.bias_term() != to.bias_term()) {
    notices.Add(norm, "batch_norm_param.bias_term", "that of the Scale after it takes its place");
  }
  from.clear_bias_term();
  from.clear_use_weight_bias();
  if (auto& params = *norm_layer.mutable_param();
      params.size() > kStatisticBlobs && scale_layer.param().empty()) {
    for (int i = kStatisticBlobs; i < params.size(); ++i) *scale_layer.add_param() = params[i];
    params.erase(params.begin() + kStatisticBlobs, params.end());
  }
  definition.layer_origins[scale] =
      definition.layer_origins[scale].WithNested("scale_param", to_origin);
}

// Requires: the layer has none of the settings that only NVIDIA Caffe knows.
void ResolveIntelGain(NetDefinition& definition, int index, const std::map<int, int>& scales,
                      Notices& notices) {
  caffe::LayerParameter& layer = *definition.net.mutable_layer(index);
  const std::string_view engine = EngineOf(definition.net, layer);
  if (!HasIntelGain(layer.batch_norm_param(), engine)) {
    if (layer.has_batch_norm_param()) {
      DropIntelSettings(*layer.mutable_batch_norm_param(), index, notices);
    }
    return;
  }
  // Intel Caffe merges nothing under an engine that names a device, as "MKLDNN:CPU" does.
  const auto scale = scales.find(index);
  if (scale == scales.end() || engine.find(':') != std::string_view::npos) {
    layer.mutable_batch_norm_param()->set_scale_bias(true);
    layer.mutable_batch_norm_param()->set_use_weight_bias(true);
    return;
  }
  if (IsMkl(engine)) {
    DropScaleFillers(*definition.net.mutable_layer(scale->second)->mutable_scale_param(),
                     scale->second, notices);
  }
  MoveGainToScale(definition, index, scale->second, notices);
}

// Sets the multipliers of the statistics to 0. NVIDIA Caffe does so whatever the file says, and its
// own examples say lr_mult: 1.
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
    if (!layer.batch_norm_param().scale_bias() && !layer.batch_norm_param().has_scale_filler()) {
      ResolveIntelGain(definition, i, scales, notices);
    }
    if (OwnsGain(layer.batch_norm_param())) FreezeStatistics(layer, i, notices);
  }
}

}  // namespace doppio
