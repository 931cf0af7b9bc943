#include "runtime/feed/source_links.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "format/prototxt/layer_types.h"
#include "graph/op_type.h"
#include "graph/ops/movement.h"
#include "graph/ops/normalization.h"

namespace doppio {
namespace {

using InputSet = std::set<int>;

// Where a value comes from.
struct Lineage {
  enum class Weights { kNone, kFrozen, kLearnt };

  // The inputs behind each of as many equal parts of the batch. It takes a Concat along the batch
  // to make more than one.
  std::vector<InputSet> parts = {{}};
  // The greatest kind of weights that the value has passed through.
  Weights weights = Weights::kNone;

  // Returns the inputs behind part `index` of `count`. The set is empty, and so gives no links, if
  // the value is cut into another number of parts.
  const InputSet& Part(size_t index, size_t count) const {
    static const InputSet kUnknown;
    if (parts.size() == 1) return parts[0];
    return parts.size() == count ? parts[index] : kUnknown;
  }
};

class LinkFinder {
 public:
  LinkFinder(const Graph& graph, const std::vector<int>& source_of)
      : graph_(graph), source_of_(source_of), lineages_(graph.values.size()) {}

  std::set<SourceLink> Run() && {
    for (int index = 0; index < std::ssize(graph_.inputs); ++index) {
      if (source_of_[index] >= 0) lineages_[graph_.inputs[index].value].parts = {{index}};
    }
    for (const auto& [index, parameter] : graph_.parameters) {
      using enum Lineage::Weights;
      lineages_[parameter.value].weights = parameter.wants_gradient ? kLearnt : kFrozen;
    }
    for (const Node& node : graph_.nodes) {
      LinkOperands(node);
      Follow(node);
    }
    std::ranges::copy_if(
        stacked_, std::inserter(links_, links_.end()), [&](const SourceLink& link) {
          return !in_one_target_.contains({source_of_[link.input], source_of_[link.partner]});
        });
    for (const SourceLink& link : fused_) {
      const std::pair<int, int> layers =
          std::minmax(source_of_[link.input], source_of_[link.partner]);
      if (under_one_label_.contains(layers)) links_.insert({link.input, link.partner, false});
    }
    return std::move(links_);
  }

 private:
  Lineage Merged(const std::vector<ValueId>& values) const {
    size_t count = 1;
    for (const ValueId value : values) count = std::max(count, lineages_[value].parts.size());
    Lineage merged{std::vector<InputSet>(count)};
    for (const ValueId value : values) {
      merged.weights = std::max(merged.weights, lineages_[value].weights);
      for (size_t part = 0; part < count; ++part) {
        const InputSet& inputs = lineages_[value].Part(part, count);
        merged.parts[part].insert(inputs.begin(), inputs.end());
      }
    }
    return merged;
  }

  static std::vector<ValueId> OperandsOf(const Node& node) {
    std::vector<ValueId> operands = node.inputs;
    std::erase(operands, kNoValue);
    return operands;
  }

  void Follow(const Node& node) {
    Lineage result = Merged(OperandsOf(node));
    const auto* concat = node.As<ops::Concat>();
    const auto* slice = node.As<ops::Slice>();
    if (concat != nullptr && concat->axis == 0) {
      result.parts.clear();
      for (size_t i = 0; i < concat->sizes.size(); ++i) {
        for (int64_t row = 0; row < concat->sizes[i]; ++row) {
          result.parts.push_back(node.input(i) == kNoValue
                                     ? InputSet()
                                     : lineages_[node.inputs[i]].Part(row, concat->sizes[i]));
        }
      }
    } else if (node.Is<ops::BatchStatistics>() || (result.parts.size() > 1 && MovesRows(node))) {
      result.parts = {{}};
    }
    int64_t first_row = 0;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      Lineage output = result;
      if (slice != nullptr && slice->axis == 0) {
        output.parts.clear();
        for (const int64_t end = first_row + slice->sizes[i]; first_row < end; ++first_row) {
          output.parts.push_back(result.Part(first_row, graph_.shape(node.inputs[0])[0]));
        }
      }
      if (std::ranges::count(output.parts, output.parts[0]) == std::ssize(output.parts)) {
        output.parts.resize(1);
      }
      if (node.outputs[i] != kNoValue) lineages_[node.outputs[i]] = std::move(output);
    }
  }

  static bool MovesRows(const Node& node) {
    return node.type().reorders_samples != nullptr && node.type().reorders_samples(node);
  }

  bool LayerHas(const Node& node, LayerFlags flags) const {
    return HasFlag(graph_.layers[node.layers[0]].type, flags);
  }

  bool IsLoss(const Node& node) const {
    return LayerHas(node, LayerFlags::kLoss | LayerFlags::kMetric) ||
           std::ranges::any_of(graph_.results, [&](const Graph::Blob& result) {
             return result.loss_weight != 0 && result.value == node.output(0);
           });
  }

  void LinkOperands(const Node& node) {
    const std::vector<ValueId> operands = OperandsOf(node);
    if (operands.size() < 2) return;
    const Lineage::Weights most = Merged(operands).weights;
    const bool is_raw = most == Lineage::Weights::kNone;
    if (const auto* concat = node.As<ops::Concat>()) {
      for (size_t i = 1; concat->axis != 0 && i < operands.size(); ++i) {
        Link({operands[0]}, operands[i], is_raw ? stacked_ : fused_);
      }
      return;
    }
    if (LayerHas(node, LayerFlags::kComparesOutputs)) {
      Link({operands[0]}, operands[1], fused_);
    }
    // An Eltwise is how a net subtracts its target for a loss that Caffe lacks, or masks its
    // output.
    const bool is_loss = IsLoss(node);
    if (!is_loss && !LayerHas(node, LayerFlags::kCombines)) return;
    std::vector<ValueId> guesses;
    std::vector<ValueId> targets;
    for (const ValueId operand : operands) {
      const bool is_target =
          lineages_[operand].weights < most || (is_raw && is_loss && operand != operands[0]);
      (is_target ? targets : guesses).push_back(operand);
    }
    for (const ValueId target : targets) {
      Link(guesses, target, links_);
      NoteLabel(guesses, target);
      for (const InputSet& part : lineages_[target].parts) {
        for (const int one : part) {
          for (const int other : part) in_one_target_.emplace(source_of_[one], source_of_[other]);
        }
      }
    }
  }

  // Notes that a label from one data layer applies to all the streams that the guess is made from.
  void NoteLabel(const std::vector<ValueId>& guesses, ValueId target) {
    const Lineage& truth = lineages_[target];
    if (truth.parts.size() != 1 || truth.parts[0].size() != 1) return;
    const int label = *truth.parts[0].begin();
    if (graph_.inputs[label].kind != Graph::Input::Kind::kLabels) return;
    const Lineage guess = Merged(guesses);
    for (const int input : guess.Part(0, 1)) {
      under_one_label_.insert(std::minmax(source_of_[label], source_of_[input]));
    }
  }

  // Returns those of `inputs` whose data layers feed none of `others`.
  InputSet Without(InputSet inputs, const InputSet& others) const {
    std::erase_if(inputs, [&](int input) {
      return std::ranges::any_of(others,
                                 [&](int other) { return source_of_[other] == source_of_[input]; });
    });
    return inputs;
  }

  // Links the inputs behind `guesses` to those behind `target`. A data layer that feeds both sides
  // is in step with itself, and vouches for the other inputs of the guess: they may be noise, or
  // the second sample of a pair whose label is computed.
  void Link(const std::vector<ValueId>& guesses, ValueId target,
            std::set<SourceLink>& links) const {
    const Lineage guess = Merged(guesses);
    const Lineage& truth = lineages_[target];
    const Shape& shape = graph_.shape(target);
    const bool by_pixel =
        truth.weights == Lineage::Weights::kNone || (shape.rank() == 4 && shape.CountFrom(2) > 1);
    const size_t count = std::max(guess.parts.size(), truth.parts.size());
    for (size_t part = 0; part < count; ++part) {
      const InputSet& inputs = guess.Part(part, count);
      const InputSet own = Without(inputs, truth.Part(part, count));
      for (const int partner : Without(truth.Part(part, count), inputs)) {
        for (const int input : own.empty() ? inputs : own) links.insert({input, partner, by_pixel});
      }
    }
  }

  const Graph& graph_;
  const std::vector<int>& source_of_;
  std::vector<Lineage> lineages_;  // By value.
  std::set<SourceLink> links_;
  std::set<SourceLink> stacked_;
  std::set<SourceLink> fused_;  // Streams that meet after weights of their own.
  // Pairs of data layers.
  std::set<std::pair<int, int>> in_one_target_;
  std::set<std::pair<int, int>> under_one_label_;
};

}  // namespace

std::set<SourceLink> FindSourceLinks(const Graph& graph, const std::vector<int>& source_of) {
  return LinkFinder(graph, source_of).Run();
}

}  // namespace doppio
