#include "runtime/backward_pass.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "base/activity.h"
#include "base/trace.h"
#include "layers/host_layer.h"
#include "plan/passes.h"
#include "runtime/net.h"
#include "runtime/weight_edits.h"

namespace doppio {

GradientRoute::GradientRoute(const Net& net, const std::vector<SegmentRequest::Result>& sources,
                             const std::vector<TopId>& wanted)
    : outline_(net.outline()) {
  Graph graph = net.graph();
  graph.results.clear();
  for (const auto& [top, loss_weight, is_given_gradient] : sources) {
    if (loss_weight == 0 && !is_given_gradient) continue;
    graph.results.push_back({.value = outline_.top(top).value, .loss_weight = 1});
  }
  graph.forced_gradients.clear();
  for (const TopId top : wanted) graph.forced_gradients.push_back(outline_.top(top).value);
  has_gradient_ = FindGradients(std::move(graph));
}

bool GradientRoute::Enters(LayerRange layers) const {
  for (int layer = layers.begin; layer < layers.end; ++layer) {
    for (const Graph::Blob& top : outline_.tops[layer]) {
      if (has_gradient_[top.value]) return true;
    }
  }
  return false;
}

std::vector<TopId> ForcedTops(const Net& net) {
  std::vector<TopId> tops;
  for (const ValueId value : net.graph().forced_gradients) {
    tops.push_back(net.TopsNamed(net.graph().inputs[net.graph().values[value].input].name).front());
  }
  if (!net.definition().net.force_backward()) return tops;
  for (const auto& [layer, instance] : net.host_layers()) {
    const std::vector<TopId>& bottoms = net.outline().bottoms[layer];
    tops.insert(tops.end(), bottoms.begin(), bottoms.end());
  }
  std::ranges::sort(tops);
  tops.erase(std::ranges::unique(tops).begin(), tops.end());
  return tops;
}

void BackwardPass::Over(const Segment& segment, const PassBlobs& blobs, const StepState& state,
                        const Program::StepObserver& after_step) {
  const LoadedPlan& loaded = *segment.backward();
  // The Plan adds to these parameters' gradients, but the later layers that share the parameters
  // may have passed no gradient.
  for (const int index : segment.request().options.added_gradients) {
    if (parameters_.contains(index)) continue;
    const Range range = job_.parameters[index].range;
    job_.device.Write(Space::kGradients, range.begin, std::vector<float>(range.count));
  }
  loaded.program->Run(state, segment.InputsOf(loaded, blobs, gradients_), after_step);
  segment.ReadGradients(gradients_);
  std::set<int64_t> contributed;
  for (const Contribution& part : loaded.plan.contributions) contributed.insert(part.range.begin);
  for (const auto& [index, use] : loaded.plan.graph.parameters) {
    if (contributed.contains(job_.parameters[index].range.begin)) parameters_.insert(index);
  }
}

GradientTerms BackwardPass::OverHostLayer(int layer,
                                          const std::vector<SegmentRequest::Result>& losses,
                                          const GradientRoute& route) {
  HostLayerInstance& instance = *net_.host_layers().at(layer);
  const TraceSpan span(Track::kCompute, "Host layer's gradient", "layer", layer);
  api::HostBlobs& blobs = instance.blobs();
  const std::vector<TopId>& bottoms = net_.outline().bottoms[layer];
  const auto& allowed = net_.definition().net.layer(layer).propagate_down();
  std::vector<bool> propagate_down(bottoms.size());
  for (int i = 0; i < std::ssize(bottoms); ++i) {
    propagate_down[i] = route.Has(bottoms[i]) && (allowed.empty() || allowed[i]);
  }
  GradientTerms terms;
  const auto add = [&](TopId top, const api::HostBlob& blob, std::vector<float> values) {
    Add(top, terms.emplace_back(top, Tensor::Adopt({Shape(blob.shape), std::move(values)})).second);
  };
  if (std::ranges::count(propagate_down, true) == 0 &&
      LearnedParametersIn(net_, {layer, layer + 1}).empty()) {
    return terms;
  }
  for (int i = 0; i < std::ssize(blobs.tops); ++i) {
    api::HostBlob& top = blobs.tops[i];
    const auto loss = std::ranges::find(losses, TopId{layer, i}, &SegmentRequest::Result::top);
    const float weight = loss != losses.end() ? loss->loss_weight : 0;
    const Tensor& given = gradients_[{layer, i}];
    if (weight != 0 || !given.owner || given.spec.count() != std::ssize(top.values)) {
      add({layer, i}, top, std::vector<float>(top.values.size(), weight));
    }
    top.gradient.assign(given.floats().begin(), given.floats().end());
  }
  const std::vector<api::HostBlob> parameters = blobs.parameters;
  instance.Backward(propagate_down);
  // Some layers, such as a centre loss, update their own parameters here.
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (blobs.parameters[i].values == parameters[i].values) continue;
    EditParameter(job_, net_.layer_blobs()[layer][i].parameter, blobs.parameters[i].values);
  }
  for (size_t i = 0; i < bottoms.size(); ++i) {
    if (propagate_down[i]) add(bottoms[i], blobs.bottoms[i], std::move(blobs.bottoms[i].gradient));
  }
  AddParameterGradients(layer);
  NoteProgress();
  return terms;
}

void BackwardPass::AddParameterGradients(int layer) {
  const api::HostBlobs& blobs = net_.host_layers().at(layer)->blobs();
  const std::vector<ParameterTable::Use>& uses = net_.layer_blobs()[layer];
  for (size_t i = 0; i < uses.size(); ++i) {
    if (!net_.graph().parameters.at(uses[i].parameter).wants_gradient) continue;
    const Range range = job_.parameters[uses[i].parameter].range;
    std::vector<float> sum = blobs.parameters[i].gradient;
    if (!parameters_.insert(uses[i].parameter).second) {
      std::ranges::transform(sum, job_.device.Read(Space::kGradients, range), sum.begin(),
                             std::plus());
    }
    job_.device.Write(Space::kGradients, range.begin, sum);
  }
}

void BackwardPass::Add(TopId top, const Tensor& term) {
  Tensor& gradient = gradients_[top];
  if (!gradient.owner) {
    gradient = term;
    return;
  }
  if (gradient.spec.count() != term.spec.count()) {
    throw net_.graph().layers[top.layer].Fault(
        fmt::format("its top \"{}\" has had the shapes {} and {}", net_.outline().top(top).name,
                    term.spec.shape.ToString(), gradient.spec.shape.ToString()),
        "go backward only over layers that ran on the same batch");
  }
  StoredBlob sum = term.ToBlob();
  std::ranges::transform(sum.data, gradient.floats(), sum.data.begin(), std::plus());
  gradient = Tensor::Adopt(std::move(sum));
}

std::vector<int> LearnedParametersIn(const Net& net, LayerRange layers) {
  std::set<int> parameters;
  for (int layer = layers.begin; layer < layers.end; ++layer) {
    for (const ParameterTable::Use& use : net.layer_blobs()[layer]) {
      if (net.graph().parameters.at(use.parameter).wants_gradient) parameters.insert(use.parameter);
    }
  }
  return {parameters.begin(), parameters.end()};
}

}  // namespace doppio
