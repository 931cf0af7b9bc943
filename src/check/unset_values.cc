#include "check/unset_values.h"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "base/problems.h"
#include "base/text.h"
#include "check/zero_weights.h"
#include "format/prototxt/layer_types.h"
#include "graph/ops/normalization.h"
#include "runtime/parameter_values.h"

namespace doppio {
namespace {

// The part of a net that its results depend on.
class NeededPart {
 public:
  NeededPart(Net& net, const std::vector<std::string>& blobs)
      : net_(net),
        graph_(blobs.empty() ? net.graph() : net.Outline({.keep = blobs}).net.graph),
        needed_(graph_.values.size()) {
    for (const Graph::Blob& result : graph_.results) {
      // An Input that no layer takes is an output of the net, but no result of it.
      const bool is_idle = graph_.values[result.value].space == Space::kInput;
      if (blobs.empty() ? !is_idle : std::ranges::count(blobs, result.name) > 0) {
        needed_[result.value] = true;
      }
    }
    for (const Node& node : graph_.nodes | std::views::reverse) {
      if (!Has(node)) continue;
      for (const ValueId input : node.inputs) {
        if (input != kNoValue) needed_[input] = true;
      }
    }
  }

  const Graph& graph() const { return graph_; }
  bool Has(ValueId value) const { return value != kNoValue && needed_[value]; }
  // A node without outputs writes a file.
  bool Has(const Node& node) const {
    return node.outputs.empty() ||
           std::ranges::any_of(node.outputs, [&](ValueId output) { return Has(output); });
  }
  // The parameters of a layer that are needed and that no earlier layer shares.
  std::vector<int> ParametersOf(const Job& job, int layer) const {
    std::vector<int> parameters;
    for (const ParameterTable::Use& use : net_.layer_blobs()[layer]) {
      if (job.parameters[use.parameter].layer == graph_.layers[layer].name &&
          Has(graph_.parameters.at(use.parameter).value)) {
        parameters.push_back(use.parameter);
      }
    }
    return parameters;
  }

 private:
  const Net& net_;
  Graph graph_;
  std::vector<bool> needed_;
};

// Collects the layers that have the same fault, to report them in one message.
class FaultyLayers {
 public:
  void Add(const LayerOrigin& layer) {
    if (std::ranges::count(names_, layer.name) > 0) return;
    if (names_.empty()) where_ = layer.where;
    names_.push_back(layer.name);
  }

  void Report(Problems& problems, std::string_view cause, std::string_view fix) const {
    if (!names_.empty()) problems.Add({where_, fmt::format("{}: {}", cause, SomeOf(names_)), fix});
  }

 private:
  std::string where_;
  std::vector<std::string> names_;
};

std::vector<float> FilledValues(const Job& job, int parameter) {
  std::vector<float> values(job.parameters[parameter].range.count);
  FillParameter(job, job.parameters[parameter], values);
  return values;
}

std::vector<float> PresentValues(const Job& job, int parameter, bool initialized) {
  return initialized ? job.device.Read(Space::kParameters, job.parameters[parameter].range)
                     : FilledValues(job, parameter);
}

bool AreAllZero(const std::vector<float>& values) {
  return std::ranges::all_of(values, [](float value) { return value == 0; });
}

bool IsRandom(const Parameter& parameter) {
  return parameter.initial.empty() && parameter.filler.kind != Filler::Kind::kConstant &&
         parameter.filler.kind != Filler::Kind::kBilinear;
}

// Whether the net's file gives the layer its final values: it lists them, or it writes a filler
// that leaves nothing to chance, as for bilinear upsampling or a constant Scale. `may_learn` says
// that training could have changed such a filler's values, unless they are frozen.
bool IsFixedByTheNet(const Job& job, const caffe::LayerParameter& layer,
                     const std::vector<int>& parameters, bool may_learn) {
  // A gain is not zero by default, so its value does not show that the file means it.
  const bool has_gain = HasFlag(layer.type(), LayerFlags::kHasGain);
  const bool is_written = !has_gain || layer.scale_param().has_filler() ||
                          layer.scale_param().has_bias_filler() ||
                          layer.prelu_param().has_filler() || layer.norm_param().has_scale_filler();
  bool has_values = false;
  for (const int index : parameters) {
    const Parameter& parameter = job.parameters[index];
    const bool is_listed = !parameter.initial.empty();
    const bool is_bilinear = parameter.filler.kind == Filler::Kind::kBilinear;
    if (IsRandom(parameter) || (!is_listed && may_learn && parameter.lr_mult != 0)) return false;
    has_values = has_values || is_listed || is_bilinear ||
                 (parameter.filler.offset != 0 && is_written && !LacksWeightFiller(layer));
  }
  return has_values;
}

// Adds each BatchNorm that would divide by statistics of zero. `updated` holds the parameters to
// which some layer adds its batches.
void FindEmptyStatistics(const Job& job, const Net& net, const NeededPart& part,
                         const std::set<int>& updated, bool initialized, FaultyLayers& faulty) {
  for (const Node& node : part.graph().nodes) {
    if (!node.Is<ops::StoredStatistics>() || !part.Has(node)) continue;
    const std::vector<ParameterTable::Use>& sums = net.layer_blobs()[node.layers[0]];
    const auto is_zero = [&](int blob) {
      return AreAllZero(PresentValues(job, sums[blob].parameter, initialized));
    };
    if (!updated.contains(sums[2].parameter) && (is_zero(2) || (is_zero(0) && is_zero(1)))) {
      faulty.Add(part.graph().layers[node.layers[0]]);
    }
  }
}

// The train net's layer with weights that stands where a test net has `layer`, under another name.
const caffe::LayerParameter* CounterpartOf(const caffe::LayerParameter& layer, const Net& train,
                                           const Net& test) {
  for (int index = 0; index < train.definition().net.layer_size(); ++index) {
    const caffe::LayerParameter& other = train.definition().net.layer(index);
    if (other.type() == layer.type() && !train.layer_blobs()[index].empty() &&
        (std::ranges::equal(other.bottom(), layer.bottom()) ||
         std::ranges::equal(other.top(), layer.top())) &&
        std::ranges::count(test.definition().net.layer(), other.name(),
                           &caffe::LayerParameter::name) == 0) {
      return &other;
    }
  }
  return nullptr;
}

void RefuseTestOnlyLayers(const Job& job, const Net& train, const Net& test, const NeededPart& part,
                          bool initialized, Problems& problems) {
  for (int index = 0; index < test.definition().net.layer_size(); ++index) {
    const caffe::LayerParameter& layer = test.definition().net.layer(index);
    std::vector<int> parameters = part.ParametersOf(job, index);
    std::erase_if(parameters, [&](int one) { return train.graph().parameters.contains(one); });
    if (parameters.empty()) continue;
    const caffe::LayerParameter* counterpart = CounterpartOf(layer, train, test);
    if (IsFixedByTheNet(job, layer, parameters, /*may_learn=*/counterpart != nullptr)) continue;
    const bool is_loaded = std::ranges::any_of(parameters, [&](int one) {
      return initialized && PresentValues(job, one, initialized) != FilledValues(job, one);
    });
    const bool is_frozen = layer.param_size() > 0 && job.parameters[parameters[0]].lr_mult == 0;
    if (is_loaded && (is_frozen || counterpart == nullptr)) continue;
    problems.Add(part.graph().layers[index].Fault(
        fmt::format(
            "the train net has no layer of this name, so the test net would score with {}",
            is_loaded ? "the weights that it starts from" : "weights that nothing loads or trains"),
        counterpart != nullptr
            ? fmt::format(R"(name it "{}", as the train net does{})", counterpart->name(),
                          is_loaded ? "; or set lr_mult: 0 to test the old layer on purpose" : "")
            : "give it the name that it has in the train net, or load it with --weights"));
  }
}

void FindFrozenZeros(const Job& job, const Net& train, const NeededPart& part, bool initialized,
                     FaultyLayers& faulty) {
  for (int index = 0; index < train.definition().net.layer_size(); ++index) {
    const std::vector<int> parameters = part.ParametersOf(job, index);
    if (parameters.empty() || job.parameters[parameters[0]].position != 0) continue;
    if (job.parameters[parameters[0]].lr_mult == 0 &&
        LacksWeightFiller(train.definition().net.layer(index)) &&
        AreAllZero(PresentValues(job, parameters[0], initialized))) {
      faulty.Add(part.graph().layers[index]);
    }
  }
}

void RequireWholeSnapshot(const Job& job, const std::vector<bool>& loaded,
                          const std::string& path) {
  std::vector<std::string> missing;
  for (int index = 0; index < std::ssize(loaded); ++index) {
    const std::string& layer = job.parameters[index].layer;
    if (!loaded[index] && (missing.empty() || missing.back() != layer)) missing.push_back(layer);
  }
  if (missing.empty()) return;
  throw Error(path,
              fmt::format("the snapshot has no weights for these layers: {}", SomeOf(missing)),
              fmt::format("give them the names that they had; or start a new run, in which they "
                          "learn afresh, with --weights={} in place of --resume or --snapshot",
                          path));
}

void RequireFrozenLayers(const Job& job, Net& train, const std::vector<bool>& loaded) {
  const NeededPart part(train, {});
  FaultyLayers noise;
  for (int index = 0; index < train.definition().net.layer_size(); ++index) {
    const std::vector<int> parameters = part.ParametersOf(job, index);
    if (parameters.empty() || loaded[parameters[0]]) continue;
    const Parameter& weights = job.parameters[parameters[0]];
    if (weights.lr_mult == 0 && IsRandom(weights)) noise.Add(part.graph().layers[index]);
  }
  Problems problems;
  noise.Report(problems, "the weights lack these layers, which have lr_mult: 0 and a random filler",
               "give them the names that they have in the weights, or let them learn");
  problems.ThrowIfAny();
}

// Whether an unfed Input only serves as zeros. A net that reads no data may combine them with its
// own values, as in max(x, 0).
bool IsZeroOperand(const Graph& graph, ValueId zeros) {
  const auto is_input = [&](ValueId value) { return graph.values[value].space == Space::kInput; };
  return std::ranges::count(graph.inputs, Graph::Input::Kind::kRecords, &Graph::Input::kind) == 0 &&
         std::ranges::all_of(graph.nodes, [&](const Node& node) {
           return std::ranges::count(node.inputs, zeros) == 0 ||
                  (HasFlag(graph.layers[node.layers[0]].type, LayerFlags::kCombines) &&
                   !std::ranges::all_of(node.inputs, is_input));
         });
}

}  // namespace

bool NeedsInput(Net& net, const std::vector<std::string>& blobs, const std::string& input) {
  const NeededPart part(net, blobs);
  const auto found = std::ranges::find(part.graph().inputs, input, &Graph::Input::name);
  return found != part.graph().inputs.end() && part.Has(found->value);
}

void RequireFedInputs(Net& net, const std::vector<std::string>& blobs) {
  net.feed().caller().RefuseMemoryData();
  const NeededPart part(net, blobs);
  const Graph& graph = part.graph();
  const caffe::NetParameter& layers = net.definition().net;
  for (int index = 0; index < layers.layer_size(); ++index) {
    if (!HasFlag(layers.layer(index).type(), LayerFlags::kCallerFills)) continue;
    std::vector<std::string> unfed;
    for (const Graph::Input& input : graph.inputs) {
      if (input.kind == Graph::Input::Kind::kBlob && part.Has(input.value) &&
          std::ranges::count(layers.layer(index).top(), input.name) > 0 &&
          !IsZeroOperand(graph, input.value)) {
        unfed.push_back(input.name);
      }
    }
    if (unfed.empty()) continue;
    throw graph.layers[index].Fault(
        fmt::format("only a program can fill it, and here nothing does, so the {} net would "
                    "compute with zeros for {}",
                    caffe::Phase_Name(layers.state().phase()), SomeOf(unfed)),
        "use a data layer, or DummyData where zeros are meant; or feed it from Python or C++");
  }
}

void LoadTrainedWeights(Job& job, Net& net, const std::vector<std::string>& weight_files,
                        const std::vector<std::string>& blobs) {
  const NeededPart part(net, blobs);
  const auto check = [&](const std::vector<bool>& loaded) {
    std::vector<std::string> missing;
    for (int index = 0; index < net.definition().net.layer_size(); ++index) {
      const caffe::LayerParameter& layer = net.definition().net.layer(index);
      std::vector<int> parameters = part.ParametersOf(job, index);
      std::erase_if(parameters, [&](int parameter) { return loaded[parameter]; });
      const bool may_learn =
          layer.include().empty() ||
          !std::ranges::all_of(layer.include(), [](const caffe::NetStateRule& rule) {
            return rule.has_phase() && rule.phase() == caffe::TEST;
          });
      if (!parameters.empty() && !IsFixedByTheNet(job, layer, parameters, may_learn)) {
        missing.push_back(layer.name());
      }
    }
    if (missing.empty()) return;
    throw Error("--weights",
                fmt::format("there are no weights for these layers: {}", SomeOf(missing)),
                "give the weights that this net was trained to, and the layers the names that they "
                "had then; a layer whose constant filler is meant needs lr_mult: 0");
  };
  InitializeParameters(job, net, weight_files, check, /*logs_fresh_layers=*/false);
  FaultyLayers empty;
  FindEmptyStatistics(job, net, part, {}, /*initialized=*/true, empty);
  Problems problems;
  empty.Report(problems, "the weights hold statistics of zero for these BatchNorm layers",
               "give weights that were trained without use_global_stats: true in these layers");
  problems.ThrowIfAny();
}

std::vector<uint32_t> LoadStartingWeights(Job& job, Net& train, int trained,
                                          const std::vector<std::string>& files, bool resumes) {
  const auto check = [&](const std::vector<bool>& loaded) {
    if (resumes) {
      RequireWholeSnapshot(job, std::vector(loaded.begin(), loaded.begin() + trained), files[0]);
    } else if (!files.empty()) {
      RequireFrozenLayers(job, train, loaded);
    }
  };
  return InitializeParameters(job, train, files, check, /*logs_fresh_layers=*/!resumes);
}

void RequireStartingValues(const Job& job, const std::vector<Net*>& nets, bool initialized) {
  std::set<int> updated;
  for (const Net* net : nets) {
    for (const Graph::RunningSum& sum : net->graph().running_sums) updated.insert(sum.parameter);
  }
  Problems problems;
  FaultyLayers statistics;
  FaultyLayers zeros;
  for (Net* net : nets) {
    const NeededPart part(*net, {});
    if (net == nets[0]) {
      FindFrozenZeros(job, *net, part, initialized, zeros);
    } else {
      RefuseTestOnlyLayers(job, *nets[0], *net, part, initialized, problems);
    }
    FindEmptyStatistics(job, *net, part, updated, initialized, statistics);
  }
  statistics.Report(problems,
                    "these BatchNorm layers use stored statistics, which are zero and which "
                    "nothing updates",
                    "load them with --weights, or remove use_global_stats: true to gather them");
  zeros.Report(problems, "these layers have lr_mult: 0, and weights of zero that nothing loads",
               "load them with --weights, or give them a weight_filler");
  problems.ThrowIfAny();
}

}  // namespace doppio
