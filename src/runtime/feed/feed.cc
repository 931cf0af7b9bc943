#include "runtime/feed/feed.h"

#include "base/activity.h"
#include "base/trace.h"
#include "layers/host_layer.h"
#include "runtime/weight_edits.h"

namespace doppio {

Feed::Feed(Job& job, const NetDefinition& definition, const NetOutline& outline, StoreFeed& stores,
           const HostLayers& host_layers)
    : job_(job),
      outline_(outline),
      stores_(stores),
      caller_(definition, outline, stores.progress()),
      host_layers_(host_layers) {}

std::map<int, Tensor> Feed::Next(LayerRange layers, int64_t serial) {
  caller_.Next(layers, serial);
  stores_.Next(layers);
  std::map<int, Tensor> fed;
  for (int index = 0; index < std::ssize(outline_.input_layers); ++index) {
    if (!layers.Contains(outline_.input_layers[index])) continue;
    const Graph::Input& input = outline_.net.graph.inputs[index];
    fed[index] = input.kind == Graph::Input::Kind::kBlob ? caller_.ValuesOf(input.name)
                                                         : stores_.FieldOf(input);
  }
  return fed;
}

std::map<int, Tensor> Feed::Expected(LayerRange layers) const {
  std::map<int, Tensor> fed;
  for (int index = 0; index < std::ssize(outline_.input_layers); ++index) {
    if (!layers.Contains(outline_.input_layers[index])) continue;
    const Graph::Input& input = outline_.net.graph.inputs[index];
    fed[index].spec.shape = input.kind == Graph::Input::Kind::kBlob
                                ? caller_.CurrentShape(input.name)
                                : outline_.net.graph.shape(input.value);
  }
  return fed;
}

void Feed::CallHostLayer(int layer, TensorsByTop& tops) {
  HostLayerInstance& instance = *host_layers_.at(layer);
  const TraceSpan span(Track::kCompute, "Host layer", "layer", layer);
  api::HostBlobs& blobs = instance.blobs();
  ShowInputs(layer, tops);
  instance.Forward();
  for (size_t i = 0; i < blobs.bottoms.size(); ++i) {
    Tensor& bottom = tops.at(outline_.bottoms[layer][i]);
    const std::vector<float>& values = blobs.bottoms[i].values;
    if (!bottom.Equals({bottom.spec, values.data()}))
      bottom = Tensor::Of(bottom.spec.shape, values);
  }
  const std::vector<ParameterTable::Use>& uses = outline_.net.layer_blobs[layer];
  for (size_t i = 0; i < uses.size(); ++i) {
    EditParameter(job_, uses[i].parameter, blobs.parameters[i].values);
  }
  for (int i = 0; i < std::ssize(blobs.tops); ++i) {
    tops[{layer, i}] = Tensor::Of(Shape(blobs.tops[i].shape), blobs.tops[i].values);
  }
  NoteProgress();
}

void Feed::ShowInputs(int layer, const TensorsByTop& tops) {
  api::HostBlobs& blobs = host_layers_.at(layer)->blobs();
  for (size_t i = 0; i < blobs.bottoms.size(); ++i) {
    const Tensor& bottom = tops.at(outline_.bottoms[layer][i]);
    blobs.bottoms[i].shape = bottom.spec.shape.dims();
    blobs.bottoms[i].values.assign(bottom.floats().begin(), bottom.floats().end());
  }
  const std::vector<ParameterTable::Use>& uses = outline_.net.layer_blobs[layer];
  blobs.parameters.resize(uses.size());
  for (size_t i = 0; i < uses.size(); ++i) {
    blobs.parameters[i].shape = uses[i].shape.dims();
    blobs.parameters[i].values =
        job_.device.Read(Space::kParameters, job_.parameters[uses[i].parameter].range);
  }
}

void Feed::SkipHostBatches(LayerRange layers, int64_t batches) {
  for (int64_t batch = 0; batch < batches; ++batch) {
    for (const auto& [layer, instance] : host_layers_) {
      TensorsByTop dropped;
      if (layers.Contains(layer) && outline_.bottoms[layer].empty()) CallHostLayer(layer, dropped);
    }
  }
}

void Feed::EndStep(const ShardRange& range, LayerRange layers) {
  stores_.EndStep(range, layers);
  caller_.EndStep(layers, range.shards);
}

}  // namespace doppio
