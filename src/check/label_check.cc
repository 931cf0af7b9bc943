#include "check/label_check.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "device/labels.h"
#include "graph/op_type.h"

namespace doppio {

void CheckLabels(const Graph& graph, const DataSurvey& survey, Problems& problems) {
  std::map<ValueId, const LabelSample*> samples;
  for (const LabelSample& sample : survey.labels) {
    const auto input = std::ranges::find(graph.inputs, sample.input, &Graph::Input::name);
    if (input != graph.inputs.end()) samples[input->value] = &sample;
  }
  for (const Node& node : graph.nodes) {
    if (node.type().is_identity && samples.contains(node.inputs[0])) {
      samples[node.outputs[0]] = samples[node.inputs[0]];
    }
    for (const ValueId input : node.inputs) {
      const auto found = samples.find(input);
      if (found == samples.end() || node.type().is_identity) continue;
      if (found->second->if_used) problems.Add(*found->second->if_used);
    }
    const ValueId labels = InputWithRole(node, Role::kLabels);
    if (!samples.contains(labels)) continue;
    const LabelSample& sample = *samples[labels];
    const LabelRule rule = LabelledScores({graph, node}).rule;
    const auto bad = std::ranges::find_if(
        sample.extremes, [&](float label) { return !rule.Ignores(label) && !rule.Admits(label); });
    if (bad == sample.extremes.end()) continue;
    const Error error = BadLabel({graph, node}, *bad);
    problems.Add({error.where(),
                  fmt::format(R"({}; "{}" has labels from {} to {})", error.cause(), sample.source,
                              sample.least(), sample.greatest()),
                  error.fix()});
  }
}

}  // namespace doppio
