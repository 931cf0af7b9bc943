#include "layers/parameter_binder.h"

#include <glog/logging.h>

#include <algorithm>

namespace doppio {

void ParameterBinder::BeginLayer(const caffe::LayerParameter& layer) {
  layer_ = &layer;
  earlier_blobs_ = table_.BlobsOf(layer.name());
  declared_ = 0;
  blobs_.clear();
}

void ParameterBinder::Declare(const LayerBuilder& b, bool learnable) {
  const int index = declared_++;
  // The net that creates a blob sets its multipliers.
  if (learnable || earlier_blobs_ != nullptr || index >= layer_->param_size()) return;
  const caffe::ParamSpec& spec = layer_->param(index);
  if (!spec.has_lr_mult() || spec.lr_mult() == 0) return;
  throw b.OriginAt("param", index)
      .Fault("its blobs are running statistics, which the solver cannot learn",
             "set lr_mult: 0, and follow the layer with a Scale layer to learn a gain");
}

ValueId ParameterBinder::Bind(const LayerBuilder& b, const Shape& shape, const Filler& filler,
                              bool learnable) {
  if (position() == 0 && !layers_with_blobs_.insert(layer_->name()).second) {
    throw b.ErrorAt("name", "an earlier layer with weights has the same name",
                    "rename one of them: snapshots and test nets find weights by the layer's name");
  }
  const caffe::ParamSpec& spec = position() < layer_->param_size()
                                     ? layer_->param(position())
                                     : caffe::ParamSpec::default_instance();
  int index = 0;
  if (earlier_blobs_ != nullptr) {
    index = FromEarlierNet(b, shape);
  } else if (named_.contains(spec.name())) {
    index = FromEarlierLayer(b, spec, shape);
  } else {
    index = Create(b, shape, filler);
  }
  if (!spec.name().empty()) named_.emplace(spec.name(), index);
  if (created_.contains(index)) SetMultipliers(b, spec, index, learnable);
  if (learnable) learnable_.insert(index);
  blobs_.push_back({index, shape});

  ValueId& value = graph_.parameters[index].value;
  if (value == kNoValue) {
    value = graph_.AddValue(
        {.spec = {.shape = table_[index].shape},
         .space = Space::kParameters,
         .offset = table_[index].range.begin * static_cast<int64_t>(sizeof(float))});
  }
  return value;
}

int ParameterBinder::FromEarlierNet(const LayerBuilder& b, const Shape& shape) const {
  const bool exists = position() < std::ssize(*earlier_blobs_);
  if (exists && (*earlier_blobs_)[position()].shape == shape) {
    return (*earlier_blobs_)[position()].parameter;
  }
  if (exists && (b.options().layers || !b.options().input_shapes.empty())) {
    throw b.ErrorAt("name",
                    fmt::format("its blob {} is {}, but these bottoms would need {}", position(),
                                (*earlier_blobs_)[position()].shape.ToString(), shape.ToString()),
                    "change only the sizes that its weights do not depend on");
  }
  throw b.ErrorAt("name",
                  fmt::format("its blob {} is {} here but {} in the train net's layer of that name",
                              position(), shape.ToString(),
                              exists ? (*earlier_blobs_)[position()].shape.ToString() : "absent"),
                  "give the layer the same settings and input size in both nets");
}

int ParameterBinder::FromEarlierLayer(const LayerBuilder& b, const caffe::ParamSpec& spec,
                                      const Shape& shape) const {
  const int index = named_.at(spec.name());
  const Parameter& owner = table_[index];
  const bool same_count = owner.shape.Count() == shape.Count();
  if (owner.shape == shape || (same_count && spec.share_mode() == caffe::ParamSpec::PERMISSIVE)) {
    return index;
  }
  throw b.OriginAt("param", position())
      .Fault(fmt::format(R"(parameter "{}" is {} here but {} in layer "{}")", spec.name(),
                         shape.ToString(), owner.shape.ToString(), owner.layer),
             same_count ? "add share_mode: PERMISSIVE to share it under another shape"
                        : "give the two the same shape, or different names");
}

int ParameterBinder::Create(const LayerBuilder& b, const Shape& shape, const Filler& filler) {
  Parameter parameter{
      .layer = layer_->name(), .position = position(), .shape = shape, .filler = filler};
  if (position() < layer_->blobs_size()) {
    const caffe::BlobProto& blob = layer_->blobs(position());
    parameter.initial.assign(blob.data().begin(), blob.data().end());
    if (blob.double_data_size() > 0) {
      parameter.initial.assign(blob.double_data().begin(), blob.double_data().end());
    }
    if (std::ssize(parameter.initial) != shape.Count()) {
      throw b.OriginAt("blobs", position())
          .Fault(fmt::format("blob {} is {} but the file gives it {} value(s)", position(),
                             shape.ToString(), parameter.initial.size()),
                 "give every value, or remove `blobs` and use a filler");
    }
  }
  const int index = table_.Add(std::move(parameter));
  created_[index] = {};
  return index;
}

void ParameterBinder::SetMultipliers(const LayerBuilder& b, const caffe::ParamSpec& spec, int index,
                                     bool learnable) {
  Parameter& parameter = table_[index];
  const auto set = [&](const char* field, float value, bool& is_set, float& multiplier) {
    if (is_set && multiplier != value) {
      throw b.OriginAt("param", position())
          .Fault(fmt::format("shared parameter \"{}\" has {} {} here but {} in an earlier layer",
                             spec.name(), field, value, multiplier),
                 fmt::format("write {} once, or the same each time", field));
    }
    is_set = true;
    multiplier = value;
  };
  Multipliers& given = created_[index];
  if (spec.has_lr_mult()) set("lr_mult", spec.lr_mult(), given.has_lr, parameter.lr_mult);
  if (spec.has_decay_mult()) {
    set("decay_mult", spec.decay_mult(), given.has_decay, parameter.decay_mult);
  }
  if (!learnable) parameter.lr_mult = 0;
}

void ParameterBinder::RefuseExtraBlobs(const LayerBuilder& b) const {
  const int blobs = std::max(declared_, position());
  const auto check = [&](const char* field, int given) {
    if (given <= blobs) return;
    throw b.OriginAt(field, blobs)
        .Fault(fmt::format("it has {} `{}` entries but only {} blob(s)", given, field, blobs),
               "remove the extra ones; with bias_term: false there is no blob for a bias");
  };
  check("param", layer_->param_size());
  check("blobs", layer_->blobs_size());
}

void ParameterBinder::EndLayer(const LayerBuilder& b) {
  CHECK(declared_ == 0 || declared_ == position()) << layer_->type() << " miscounts its blobs";
  RefuseExtraBlobs(b);
  if (!blobs_.empty()) table_.SetBlobsOf(layer_->name(), blobs_);
}

void ParameterBinder::Finish(bool force_backward) {
  for (const int index : learnable_) {
    graph_.parameters[index].wants_gradient = force_backward || table_[index].lr_mult != 0;
  }
}

}  // namespace doppio
