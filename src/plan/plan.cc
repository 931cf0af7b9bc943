#include "plan/plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

namespace doppio {
namespace {

std::string Operands(const Graph& graph, const std::vector<ValueId>& operands) {
  constexpr std::array kSpaceNames = {"arena",     "constants",  "input",  "parameters",
                                      "gradients", "shard_sums", "history"};
  std::vector<std::string> texts;
  for (const ValueId id : operands) {
    if (id == kNoValue) {
      texts.emplace_back("-");
      continue;
    }
    const Value& value = graph.values[id];
    texts.push_back(fmt::format("{}{}{} @{}+{}", value.spec.shape.ToString(),
                                value.spec.layout == Layout::kChannelsLast ? ":nhwc" : "",
                                value.spec.type == DataType::kBfloat16 ? ":bf16" : "",
                                kSpaceNames.at(static_cast<size_t>(value.space)), value.offset));
  }
  return fmt::format("{}", fmt::join(texts, ", "));
}

}  // namespace

std::string LayerNames(const Graph& graph, const Node& node) {
  std::string names;
  for (const int layer : node.layers)
    names += (names.empty() ? "" : "+") + graph.layers[layer].name;
  return names;
}

std::string ToString(const Plan& plan) {
  std::string text = fmt::format("arena: {} bytes\n", plan.arena_bytes);
  auto bucket = plan.buckets.begin();
  auto loop = plan.loops.begin();
  for (int step = 0; step < plan.size(); ++step) {
    if (loop != plan.loops.end() && loop->begin == step) {
      text += fmt::format("     loop: steps {} to {}, in {} slices\n", step, loop->end - 1,
                          loop->count);
      ++loop;
    }
    const Node& node = plan.node(step);
    text += fmt::format("{:4} {} [{}] {} ({}) -> {}\n", step, node.name(),
                        plan.steps[step].kernel.algorithm, LayerNames(plan.graph, node),
                        Operands(plan.graph, node.inputs), Operands(plan.graph, node.outputs));
    for (; bucket != plan.buckets.end() && bucket->after_step == step; ++bucket) {
      text +=
          fmt::format("     bucket: floats {} to {}\n", bucket->range.begin, bucket->range.end());
    }
  }
  return text;
}

}  // namespace doppio
