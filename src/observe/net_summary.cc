#include "observe/net_summary.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "base/json.h"
#include "base/text.h"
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

Json JsonOf(const std::vector<NetSummary::Blob>& blobs) {
  Json::Members members;
  for (const auto& [name, shape] : blobs) {
    members.emplace_back(name,
                         Json::Array(std::vector<Json>(shape.dims().begin(), shape.dims().end())));
  }
  return Json::Object(members);
}

// A whole number, unless it is too large for one.
Json JsonOfFlops(double flops) {
  return flops < 0x1p63 ? Json(static_cast<int64_t>(std::llround(flops))) : Json(flops);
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
  std::vector<Json> layers;
  layers.reserve(summary.layers.size());
  for (const NetSummary::Layer& layer : summary.layers) {
    layers.push_back(Json::Object({{"name", layer.name},
                                   {"type", layer.type},
                                   {"tops", JsonOf(layer.tops)},
                                   {"parameters", layer.parameters},
                                   {"flops", JsonOfFlops(layer.flops)}}));
  }
  const MemoryNeed& need = summary.memory;
  const Json memory = Json::Object({{"total", need.total()},
                                    {"activations", need.activations},
                                    {"parameters", need.parameters},
                                    {"gradients", need.gradients},
                                    {"batches", need.batches}});
  return Json::Object({{"name", summary.name},
                       {"phase", summary.phase},
                       {"parameters", summary.parameters},
                       {"flops", JsonOfFlops(summary.flops)},
                       {"outputs", JsonOf(summary.outputs)},
                       {"backward", summary.backward},
                       {"memory", memory},
                       {"layers", Json::Array(layers)}})
      .ToLines();
}

}  // namespace doppio
