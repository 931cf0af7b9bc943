#include "layers/host_layer.h"

#include <fmt/format.h>
#include <glog/logging.h>

#include <algorithm>
#include <limits>
#include <stdexcept>
#include <utility>

#include "graph/ops/host.h"
#include "layers/layer_builder.h"

namespace doppio {
namespace {

constexpr const char* kSeeProgram = "see the program that registers this type";

void FillWithZeros(std::vector<api::HostBlob>& blobs, const std::vector<Shape>& shapes) {
  blobs.assign(shapes.size(), {});
  for (size_t i = 0; i < shapes.size(); ++i) blobs[i].Reshape(shapes[i].dims());
}

std::vector<Shape> ShapesOf(const std::vector<api::HostBlob>& blobs) {
  std::vector<Shape> shapes;
  shapes.reserve(blobs.size());
  for (const api::HostBlob& blob : blobs) shapes.emplace_back(blob.shape);
  return shapes;
}

bool FillsItsShape(const api::HostBlob& blob) {
  return std::ranges::none_of(blob.shape, [](int64_t extent) { return extent < 0; }) &&
         Shape(blob.shape).Count() == std::ssize(blob.values);
}

std::vector<size_t> SizesOfInputs(const api::HostBlobs& blobs,
                                  std::vector<float> api::HostBlob::*part) {
  std::vector<size_t> sizes;
  for (const auto* list : {&blobs.bottoms, &blobs.parameters}) {
    for (const api::HostBlob& blob : *list) sizes.push_back((blob.*part).size());
  }
  return sizes;
}

}  // namespace

void api::HostBlob::Reshape(std::vector<int64_t> new_shape) {
  const Shape checked(new_shape);
  if (std::ranges::any_of(new_shape, [](int64_t extent) { return extent < 0; }) ||
      checked.Count() > std::numeric_limits<int32_t>::max()) {
    throw std::invalid_argument(fmt::format("a blob cannot be {}", checked.ToString()));
  }
  values.resize(checked.Count());
  shape = std::move(new_shape);
}

HostLayerInstance::HostLayerInstance(std::unique_ptr<api::HostLayer> object, LayerOrigin origin,
                                     const api::HostLayerSettings& settings,
                                     const std::vector<Shape>& bottoms, int tops)
    : object_(std::move(object)),
      origin_(std::move(origin)),
      bottoms_(bottoms.size()),
      tops_(tops) {
  FillWithZeros(blobs_.bottoms, bottoms);
  FillWithZeros(blobs_.tops, std::vector<Shape>(tops));
  Call("Setup", blobs_, [&] { object_->Setup(settings, blobs_); });
  Call("Reshape", blobs_, [&] { object_->Reshape(blobs_); });
}

std::vector<Shape> HostLayerInstance::TopShapesFor(const std::vector<Shape>& bottoms) {
  if (ShapesOf(blobs_.bottoms) == bottoms) return ShapesOf(blobs_.tops);
  api::HostBlobs trial{.tops = blobs_.tops, .parameters = blobs_.parameters};
  FillWithZeros(trial.bottoms, bottoms);
  Call("Reshape", trial, [&] { object_->Reshape(trial); });
  return ShapesOf(trial.tops);
}

void HostLayerInstance::Forward() {
  const std::vector<size_t> sizes = SizesOfInputs(blobs_, &api::HostBlob::values);
  Call("Reshape", blobs_, [&] { object_->Reshape(blobs_); });
  Call("Forward", blobs_, [&] { object_->Forward(blobs_); });
  if (SizesOfInputs(blobs_, &api::HostBlob::values) != sizes) {
    throw origin_.Fault("it has changed the size of a bottom or a parameter",
                        "reshape only its tops");
  }
}

void HostLayerInstance::Backward(const std::vector<bool>& propagate_down) {
  for (auto* list : {&blobs_.bottoms, &blobs_.parameters}) {
    for (api::HostBlob& blob : *list) blob.gradient.assign(blob.values.size(), 0);
  }
  const std::vector<size_t> sizes = SizesOfInputs(blobs_, &api::HostBlob::gradient);
  Call("Backward", blobs_, [&] { object_->Backward(blobs_, propagate_down); });
  if (SizesOfInputs(blobs_, &api::HostBlob::gradient) != sizes) {
    throw origin_.Fault("Backward has changed the size of a gradient", kSeeProgram);
  }
  if (SizesOfInputs(blobs_, &api::HostBlob::values) != sizes) {
    throw origin_.Fault("Backward has changed the size of a bottom or a parameter", kSeeProgram);
  }
}

void HostLayerInstance::Call(const char* method, const api::HostBlobs& blobs,
                             const std::function<void()>& call) const {
  try {
    call();
  } catch (const Error& error) {
    throw ProgramFault(origin_.Fault(error));
  } catch (const std::exception& failure) {
    throw ProgramFault(
        origin_.Fault(fmt::format("in {}: {}", method, failure.what()), kSeeProgram));
  }
  if (blobs.bottoms.size() != bottoms_ || blobs.tops.size() != tops_) {
    throw origin_.Fault(fmt::format("{} has added or removed a bottom or a top", method),
                        "name each of them in the net's file instead");
  }
  for (const auto* list : {&blobs.bottoms, &blobs.tops, &blobs.parameters}) {
    const auto bad = std::ranges::find_if_not(*list, FillsItsShape);
    if (bad == list->end()) continue;
    throw origin_.Fault(fmt::format("{} has left a blob of {} with {} values", method,
                                    Shape(bad->shape).ToString(), bad->values.size()),
                        "change its size with HostBlob::Reshape");
  }
}

void BuildHostLayer(const caffe::LayerParameter& layer, LayerBuilder& b,
                    const std::function<std::unique_ptr<api::HostLayer>()>& make) {
  std::vector<ValueId> inputs = b.bottoms();
  std::vector<Shape> shapes(inputs.size());
  std::ranges::transform(inputs, shapes.begin(), [&](ValueId bottom) { return b.shape(bottom); });

  HostLayers own;
  HostLayers& instances = b.options().host_layers != nullptr ? *b.options().host_layers : own;
  if (!instances.contains(b.index())) {
    api::HostLayerSettings settings{layer.name(), layer.python_param().param_str(),
                                    b.training() ? api::Phase::kTrain : api::Phase::kTest};
    // A test deals its batches to the ranks itself, so its data layers must not do so too.
    const bool is_programs_own_net = b.options().has_caller && b.options().net_number == 0;
    if (b.training() || is_programs_own_net || !inputs.empty()) {
      settings.rank = b.options().rank;
      settings.ranks = b.options().ranks;
    }
    instances.emplace(
        b.index(), std::make_shared<HostLayerInstance>(make(), b.OriginAt("type"), settings, shapes,
                                                       layer.top_size()));
  }
  HostLayerInstance& instance = *instances.at(b.index());

  for (const api::HostBlob& parameter : instance.blobs().parameters) {
    inputs.push_back(b.LearnableFrom(Shape(parameter.shape), parameter.values));
  }
  std::vector<TensorSpec> specs;
  for (const Shape& top : instance.TopShapesFor(shapes)) specs.push_back({top});
  const auto never = [](auto /*inputs*/, auto /*outputs*/) {
    LOG(FATAL) << "a Plan was not cut at a host layer";
  };
  const std::vector<ValueId> tops = b.EmitMany(ops::Host{never, never}, inputs, specs);
  for (int i = 0; i < layer.top_size(); ++i) b.SetTop(i, tops[i]);
}

}  // namespace doppio
