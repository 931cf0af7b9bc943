#include "api/last_batch.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "graph/ops/elementwise.h"
#include "runtime/evaluation.h"
#include "runtime/parameter_values.h"

namespace doppio::api {
namespace {

std::vector<std::string> SortedOnce(const std::vector<std::string>& names) {
  const std::set<std::string> sorted(names.begin(), names.end());
  return {sorted.begin(), sorted.end()};
}

Blob BlobOf(const CompiledNet& net, const Graph::Blob& result) {
  StoredBlob blob = ReadResult(net, result);
  return {blob.shape.dims(), std::move(blob.data)};
}

ValueId AddInputLike(Graph& graph, ValueId model, const std::string& name) {
  const ValueId value = graph.AddValue({.spec = graph.spec(model),
                                        .space = Space::kInput,
                                        .input = static_cast<int>(graph.inputs.size())});
  graph.inputs.push_back({.name = name, .value = value});
  return value;
}

// Makes the blob times a new input a term of the loss, so that this input is the blob's gradient.
void AddSeed(Graph& graph, const std::string& blob) {
  Graph::Blob& result = *std::ranges::find(graph.results, blob, &Graph::Blob::name);
  result.loss_weight = 0;
  const ValueId value = result.value;
  const ValueId seed = AddInputLike(graph, value, blob);
  const ValueId term = graph.Emit({ops::Product{}, {value, seed}}, graph.spec(value));
  graph.results.push_back({.value = term, .loss_weight = 1});
}

// Adds an input of zeros to the value, whose gradient is then the value's own.
void AddProbe(Graph& graph, ValueId value, const std::string& name) {
  const ValueId zeros = AddInputLike(graph, value, name);
  const ValueId sum = graph.AddValue({.spec = graph.spec(value)});
  for (Node& node : graph.nodes) std::ranges::replace(node.inputs, value, sum);
  graph.ForEachExport([&](ValueId& exported) {
    if (exported == value) exported = sum;
  });
  const auto writer = std::ranges::find_if(
      graph.nodes, [&](const Node& node) { return std::ranges::count(node.outputs, value) > 0; });
  graph.nodes.insert(writer == graph.nodes.end() ? graph.nodes.begin() : writer + 1,
                     {ops::Sum{{1, 1}}, {value, zeros}, {sum}});
  graph.forced_gradients.push_back(zeros);
}

// As in Caffe, the gradient of a blob that changes in place is that of its first value.
ValueId FirstValueOf(const NetOutline& outline, const std::string& name) {
  for (const std::vector<Graph::Blob>& tops : outline.tops) {
    const auto top = std::ranges::find(tops, name, &Graph::Blob::name);
    if (top != tops.end()) return top->value;
  }
  return kNoValue;
}

}  // namespace

void LastBatch::Keep(const CompiledNet& net, const StepState& state,
                     std::span<const void* const> inputs, bool outputs) {
  const Graph& graph = net.plan.graph;
  moment_ = weights_.Now();
  state_ = state;
  state_.first_on_rank = true;
  state_.last_on_rank = false;  // So that nothing is sent to other ranks.
  input_shapes_ = net.request.input_shapes;
  inputs_.resize(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const int64_t bytes = graph.spec(graph.inputs[i].value).bytes();
    if (inputs_[i].size() != bytes) inputs_[i] = Buffer(bytes);
    std::memcpy(inputs_[i].data(), inputs[i], bytes);
  }
  outputs_.clear();
  for (const Graph::Blob& result : graph.results) {
    if (outputs && !result.name.empty() && !result.is_gradient)
      outputs_[result.name] = BlobOf(net, result);
  }
}

std::map<std::string, Blob> LastBatch::Blobs(const std::vector<std::string>& names) {
  RequireBatch();
  std::map<std::string, Blob> blobs;
  std::vector<std::string> missing;
  for (const std::string& name : SortedOnce(names)) {
    if (outputs_.contains(name)) {
      blobs[name] = outputs_[name];
    } else {
      missing.push_back(name);
    }
  }
  if (missing.empty()) return blobs;
  const CompiledNet& net = ReplayFor({.request = {.input_shapes = input_shapes_, .keep = missing}});
  Run(net, {}, [&] {
    for (const std::string& name : missing) {
      blobs[name] =
          BlobOf(net, *std::ranges::find(net.plan.graph.results, name, &Graph::Blob::name));
    }
  });
  return blobs;
}

Gradients LastBatch::Backward(const BackwardOptions& options) {
  RequireBatch();
  Replay::Key key{
      {.backward = true, .input_shapes = input_shapes_}, SortedOnce(options.blobs), options.losses};
  for (const auto& [name, values] : options.gradients) key.request.keep.push_back(name);
  const CompiledNet& net = ReplayFor(key);
  const Graph& graph = net.plan.graph;

  Gradients gradients;
  std::vector<Buffer> more;
  for (const Graph::Input& input : std::span(graph.inputs).subspan(inputs_.size())) {
    const TensorSpec& spec = graph.spec(input.value);
    const bool is_seed = more.size() < options.gradients.size();
    const std::span<float> floats = more.emplace_back(spec.bytes()).As<float>();
    if (!is_seed) {
      gradients.blobs[input.name] = {spec.shape.dims(), std::vector<float>(spec.count())};
      continue;
    }
    const std::span<const float> given = options.gradients.at(input.name);
    if (given.size() != floats.size()) {
      throw doppio::Error("",
                          fmt::format("blob \"{}\" is {}, but its gradient has {} values",
                                      input.name, spec.shape.ToString(), given.size()),
                          "give one for each element");
    }
    std::ranges::copy(given, floats.begin());
  }
  Run(net, more, [&] {
    for (const Graph::Blob& result : graph.results) {
      if (result.is_gradient) gradients.blobs[result.name] = BlobOf(net, result);
    }
  });
  std::set<int64_t> computed;
  for (const Contribution& part : net.plan.contributions) {
    if (part.kind == Contribution::Kind::kGradient) computed.insert(part.range.begin);
  }
  for (size_t layer = 0; layer < net_.layer_blobs().size(); ++layer) {
    for (const auto& [index, shape] : net_.layer_blobs()[layer]) {
      const Parameter& parameter = job_.parameters[index];
      gradients.parameters[graph.layers[layer].name].push_back(
          {shape.dims(), computed.contains(parameter.range.begin)
                             ? ExportBlob(job_, Space::kGradients, parameter).data
                             : std::vector<float>(shape.Count())});
    }
  }
  return gradients;
}

void LastBatch::RequireBatch() const {
  if (moment_) return;
  throw doppio::Error(
      net_.definition().origin.Where(), "the net has kept no batch",
      "call Forward first, or for a solver's steps set SolverOptions::keep_last_batch");
}

const CompiledNet& LastBatch::ReplayFor(const Replay::Key& key) {
  const auto cached = std::ranges::find(replays_, key, &Replay::key);
  if (cached != replays_.end()) return cached->compiled;

  if (!key.probed.empty())
    net_.Outline({.input_shapes = input_shapes_, .keep = key.probed});  // For bad names.
  NetOutline outline = net_.Outline(key.request);
  Graph& graph = outline.net.graph;
  if (key.request.backward) {
    graph.forced_gradients.clear();
    for (Graph::Blob& result : graph.results) result.loss_weight *= key.losses ? 1 : 0;
    for (const std::string& name : key.request.keep) AddSeed(graph, name);
    for (const std::string& name : key.probed) AddProbe(graph, FirstValueOf(outline, name), name);
  }
  // In a list of its own until it has loaded, since the Program keeps the Plan's address.
  std::list<Replay> replay(1);
  replay.front().key = key;
  CompiledNet& compiled = replay.front().compiled;
  compiled.plan = Compile(std::move(graph), job_.parameters, job_.device.target(),
                          {.backward = key.request.backward});
  compiled.program = job_.device.Load(compiled.plan);
  replays_.splice(replays_.end(), replay);
  return compiled;
}

void LastBatch::Run(const CompiledNet& net, const std::vector<Buffer>& more,
                    const std::function<void()>& read) {
  std::vector<const void*> addresses;
  for (const auto* buffers : {&std::as_const(inputs_), &more}) {
    for (const Buffer& buffer : *buffers) addresses.push_back(buffer.data());
  }
  weights_.Revisit(moment_, [&] {
    net.program->Run(state_, addresses, nullptr);
    read();
    net.program->Finish();
  });
}

}  // namespace doppio::api
