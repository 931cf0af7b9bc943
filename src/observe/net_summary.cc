#include "observe/net_summary.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <set>
#include <utility>

#include "base/text.h"
#include "format/io/json.h"
#include "observe/work.h"

namespace doppio {
namespace {

// A list has one row until the net has run, as in Caffe.
NetSummary::Blob SummaryOf(const Graph& graph, const Graph::Blob& blob) {
  const Shape& shape = graph.shape(blob.value);
  return {blob.name, blob.is_list ? shape.With(shape.rank() - 2, 1) : shape};
}

std::string Listed(const std::vector<NetSummary::Blob>& blobs) {
  std::string text;
  for (const auto& [name, shape] : blobs) {
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", name, shape.ToString());
  }
  return text;
}

std::string JsonOf(const std::vector<NetSummary::Blob>& blobs) {
  std::string members;
  for (const auto& [name, shape] : blobs) {
    members += fmt::format("{}{}: [{}]", members.empty() ? "" : ", ", JsonString(name),
                           fmt::join(shape.dims(), ", "));
  }
  return "{" + members + "}";
}

}  // namespace

NetSummary Summarize(const NetDefinition& definition, const NetOutline& outline) {
  const Graph& graph = outline.net.graph;
  NetSummary summary{definition.net.name(), caffe::Phase_Name(definition.net.state().phase())};
  std::map<std::string, Shape> unconsumed;
  std::set<int> counted;
  for (int index = 0; index < definition.net.layer_size(); ++index) {
    const caffe::LayerParameter& written = definition.net.layer(index);
    NetSummary::Layer layer{written.name(), written.type()};
    for (const std::string& bottom : written.bottom()) unconsumed.erase(bottom);
    for (const Graph::Blob& top : outline.tops[index]) {
      layer.tops.push_back(SummaryOf(graph, top));
      if (!top.name.empty()) unconsumed[top.name] = layer.tops.back().shape;
    }
    for (const auto& [parameter, shape] : outline.net.layer_blobs[index]) {
      layer.parameters += shape.Count();
      if (counted.insert(parameter).second) summary.parameters += shape.Count();
    }
    summary.layers.push_back(std::move(layer));
  }
  for (const auto& [name, shape] : unconsumed) summary.outputs.push_back({name, shape});
  for (const Node& node : graph.nodes) {
    const double flops = FlopsOf(graph, node);
    summary.layers[node.layers[0]].flops += flops;
    summary.flops += flops;
  }
  return summary;
}

std::string ToTable(const NetSummary& summary) {
  const auto cell = [](double number) { return number == 0 ? "-" : Grouped(number); };
  std::vector<std::vector<std::string>> rows = {{"Layer", "Type", "Parameters", "FLOPs", "Tops"}};
  for (const NetSummary::Layer& layer : summary.layers) {
    rows.push_back(
        {layer.name, layer.type, cell(layer.parameters), cell(layer.flops), Listed(layer.tops)});
  }
  rows.push_back({"Total", "", Grouped(summary.parameters), Grouped(summary.flops)});
  return fmt::format("Net \"{}\" ({})\n\n{}\nOutputs: {}\nMemory, forward{}: {}\n", summary.name,
                     summary.phase, AlignColumns(rows, "<<>><"), Listed(summary.outputs),
                     summary.backward ? " and backward" : "", summary.memory.ToString());
}

std::string ToJson(const NetSummary& summary) {
  std::vector<std::string> layers;
  layers.reserve(summary.layers.size());
  for (const NetSummary::Layer& layer : summary.layers) {
    layers.push_back(
        fmt::format(R"({{"name": {}, "type": {}, "tops": {}, "parameters": {}, "flops": {:.0f}}})",
                    JsonString(layer.name), JsonString(layer.type), JsonOf(layer.tops),
                    layer.parameters, layer.flops));
  }
  const MemoryNeed& memory = summary.memory;
  return fmt::format(R"({{
  "name": {},
  "phase": "{}",
  "parameters": {},
  "flops": {:.0f},
  "outputs": {},
  "backward": {},
  "memory": {{"total": {}, "activations": {}, "parameters": {}, "gradients": {}, "batches": {}}},
  "layers": [
    {}
  ]
}}
)",
                     JsonString(summary.name), summary.phase, summary.parameters, summary.flops,
                     JsonOf(summary.outputs), summary.backward, memory.total(), memory.activations,
                     memory.parameters, memory.gradients, memory.batches,
                     fmt::join(layers, ",\n    "));
}

}  // namespace doppio
