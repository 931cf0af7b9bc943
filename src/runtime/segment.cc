#include "runtime/segment.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "runtime/net.h"

namespace doppio {

namespace {

// Drops all that the graph changes outside itself, and makes inputs of the recurrent states that
// it reads. Returns where the range of each of those starts.
std::vector<int64_t> MakeRepeatable(Graph& graph) {
  graph.running_sums.clear();
  std::erase_if(graph.nodes, [&](const Node& node) {
    return node.outputs.empty() || graph.values[node.outputs[0]].space == Space::kParameters;
  });
  std::set<ValueId> weights;
  for (const auto& [index, parameter] : graph.parameters) weights.insert(parameter.value);
  std::vector<int64_t> states;
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.inputs) {
      if (id == kNoValue || graph.values[id].space != Space::kParameters || weights.contains(id))
        continue;
      Value& state = graph.values[id];
      states.push_back(state.offset / static_cast<int64_t>(sizeof(float)));
      state = {.spec = state.spec,
               .space = Space::kInput,
               .input = static_cast<int>(graph.inputs.size())};
      graph.inputs.push_back({.value = id});
    }
  }
  return states;
}

Graph GraphOf(NetOutline outline, const SegmentRequest& request) {
  Graph& graph = outline.net.graph;
  graph.results.clear();
  for (const auto& [top, loss_weight, is_given_gradient] : request.results) {
    Graph::Blob& result = graph.results.emplace_back(outline.top(top));
    result.loss_weight = loss_weight;
    if (!is_given_gradient) continue;
    result.given_gradient = graph.AddValue({.spec = graph.spec(result.value),
                                            .space = Space::kInput,
                                            .input = static_cast<int>(graph.inputs.size())});
    graph.inputs.push_back({.name = result.name, .value = result.given_gradient});
  }
  graph.forced_gradients.clear();
  for (const TopId top : request.wanted_gradients) {
    graph.forced_gradients.push_back(outline.top(top).value);
  }
  return std::move(graph);
}

CompileOptions WithOptionsOf(const Job& job, CompileOptions options) {
  options.optimize = job.optimize;
  options.bucket_bytes = job.bucket_bytes;
  options.taper_buckets = true;
  return options;
}

}  // namespace

void SegmentRequest::TakeShapes(const PassBlobs& blobs) {
  for (auto& [top, shape] : cuts) shape = blobs.tops.at(top).spec.shape;
  for (auto& [input, shape] : fed) shape = blobs.fed.at(input).spec.shape;
}

SegmentRequest RequestFor(const Job& job, const Net& net, LayerRange layers) {
  const NetOutline& outline = net.outline();
  SegmentRequest request{.net = net.number(), .layers = layers};
  request.options = WithOptionsOf(job, {});
  for (const TopId top : net.TopsTakenBy(layers)) request.cuts[top] = outline.shape(top);
  for (int index = 0; index < std::ssize(outline.input_layers); ++index) {
    if (!layers.Contains(outline.input_layers[index])) continue;
    request.fed[index] = net.graph().shape(net.graph().inputs[index].value);
  }
  return request;
}

NetOutline OutlineOf(Net& net, const SegmentRequest& request) {
  BuildOptions options{.samples = request.samples, .layers = request.layers, .cuts = request.cuts};
  bool is_as_written = request.layers == net.layers() && request.samples == 0;
  for (const auto& [index, shape] : request.fed) {
    const Graph::Input& input = net.graph().inputs[index];
    if (shape == net.graph().shape(input.value)) continue;
    is_as_written = false;
    if (input.kind == Graph::Input::Kind::kBlob) {
      options.input_shapes[input.name] = shape;
    } else {
      options.record_shapes[input.name] = shape.Axes(1, shape.rank());
    }
  }
  return is_as_written ? net.outline() : net.Outline(std::move(options));
}

void LoadHandover(Job& job, const std::vector<Contribution>& contributions, CompileOptions options,
                  LoadedPlan& loaded) {
  loaded.plan = CompileHandover(contributions, job.parameters, job.device.target(),
                                WithOptionsOf(job, std::move(options)));
  loaded.program = job.device.Load(loaded.plan);
}

Segment::Segment(Job& job, Net& net, SegmentRequest request) : request_(std::move(request)) {
  NetOutline outline = OutlineOf(net, request_);
  for (int layer = request_.layers.begin; layer < request_.layers.end; ++layer) {
    for (int i = 0; i < std::ssize(outline.tops[layer]); ++i)
      shapes_[{layer, i}] = outline.shape({layer, i});
  }
  if (request_.form == SegmentRequest::Form::kRepeat) states_ = MakeRepeatable(outline.net.graph);
  Graph graph = GraphOf(std::move(outline), request_);
  const Target& target = job.device.target();
  if (request_.form == SegmentRequest::Form::kSplit) {
    SplitPlan plans = CompileSplit(std::move(graph), job.parameters, target, request_.options);
    forward_.plan = std::move(plans.forward);
    backward_.plan = std::move(plans.backward);
    backward_.program = job.device.Load(backward_.plan);
  } else {
    forward_.plan = Compile(std::move(graph), job.parameters, target, request_.options);
  }
  forward_.program = job.device.Load(forward_.plan);
}

const LoadedPlan* Segment::backward() const {
  if (!request_.options.backward) return nullptr;
  return request_.form == SegmentRequest::Form::kSplit ? &backward_ : &forward_;
}

std::vector<const void*> Segment::InputsOf(const LoadedPlan& loaded, const PassBlobs& blobs,
                                           TensorsByTop& gradients) const {
  const Graph& graph = loaded.plan.graph;
  std::vector<const void*> addresses;
  addresses.reserve(graph.inputs.size());
  for (const auto& [top, shape] : request_.cuts) addresses.push_back(blobs.tops.at(top).data);
  for (const auto& [input, shape] : request_.fed) addresses.push_back(blobs.fed.at(input).data);
  for (const int64_t state : states_) addresses.push_back(blobs.states.at(state).data);
  if (&loaded != backward()) return addresses;
  for (const SegmentRequest::Result& result : request_.results) {
    if (!result.is_given_gradient) continue;
    const Graph::Input& input = graph.inputs[addresses.size()];
    const Shape& shape = graph.shape(input.value);
    Tensor& gradient = gradients[result.top];
    if (!gradient.owner) gradient = Tensor::Of(shape);
    if (gradient.spec.count() != shape.Count()) {
      throw graph.layers[result.top.layer].Fault(
          fmt::format("its top \"{}\" was {}, but later layers have run on one of {}", input.name,
                      shape.ToString(), gradient.spec.shape.ToString()),
          "go backward only over layers that ran on the same batch");
    }
    addresses.push_back(gradient.data);
  }
  return addresses;
}

StoredBlob Segment::Read(size_t result) const {
  const ValueId value = forward_.plan.graph.results[result].value;
  return {forward_.plan.graph.shape(value), forward_.program->Read(value)};
}

void Segment::ReadResults(TensorsByTop& tops) const {
  for (size_t i = 0; i < request_.results.size(); ++i) {
    const TopId top = request_.results[i].top;
    if (!tops.contains(top)) tops[top] = Tensor::Adopt(Read(i));
  }
}

void Segment::ReadGradients(TensorsByTop& gradients) const {
  const auto& [plan, program] = *backward();
  // A result may lie in a given gradient, so none is replaced until all are read.
  TensorsByTop read;
  for (const Graph::Blob& result : plan.graph.results) {
    if (!result.is_gradient) continue;
    read[request_.wanted_gradients[result.forced_index]] =
        Tensor::Adopt({plan.graph.shape(result.value), program->Read(result.value)});
  }
  for (auto& [top, gradient] : read) gradients[top] = std::move(gradient);
}

}  // namespace doppio
