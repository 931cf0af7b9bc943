#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "graph/op.h"
#include "graph/tensor_spec.h"

namespace doppio {

using ValueId = int;
inline constexpr ValueId kNoValue = -1;

// The memory that a value lies in.
enum class Space {
  kArena,      // Lives within one run of a Plan.
  kConstants,  // Graph::constants.
  kInput,      // Handed over by the host for each run.
  kSaved,      // Written by a forward Plan for the backward Plan of the same layers.
  // These outlive a run, and have the ParameterTable's layout.
  kParameters,
  kGradients,
  kShardSums,
  kHistory,
};

struct Value {
  TensorSpec spec;
  Space space = Space::kArena;
  int64_t offset = 0;  // In bytes. The memory pass sets it for kArena.
  int input = -1;      // For kInput: its index in Graph::inputs.
  // A value whose spec has a pitch is the channels of `whole` from `first_channel` on.
  ValueId whole = kNoValue;
  int64_t first_channel = 0;
};

struct Node {
  Op op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<int> layers;  // The layers that it works for, as indices into Graph::layers.
  bool backward = false;

  // Both return kNoValue for an operand that is absent.
  ValueId input(size_t index) const { return index < inputs.size() ? inputs[index] : kNoValue; }
  ValueId output(size_t index) const { return index < outputs.size() ? outputs[index] : kNoValue; }
  void SetInput(size_t index, ValueId value);

  // The properties of the op's kind, which graph/op_type.h declares.
  const OpType& type() const { return op.type(); }
  std::string_view name() const;
  // Whether the output is only another name for the input's memory, so that no step runs the node.
  bool is_view() const;

  // Is and As serve code that is about particular ops. Other code asks type().
  template <typename... Kinds>
  bool Is() const {
    return ((&type() == &Kinds::kType) || ...);
  }
  // Returns the op's settings, or null if it is of another kind.
  template <typename Kind>
  const Kind* As() const {
    return op.As<Kind>();
  }
  template <typename Kind>
  Kind* As() {
    return op.As<Kind>();
  }
};

// A net as ops. Each value is written by one node at most, and nodes stand in an order in which
// they can run.
struct Graph {
  struct Input {
    enum class Kind { kBlob, kRecords, kLabels };
    Kind kind = Kind::kBlob;
    std::string name;  // The Input layer's top, or the data source.
    ValueId value = kNoValue;
  };
  struct Blob {
    std::string name;
    ValueId value = kNoValue;
    float loss_weight = 0;
    // A result that AddBackward has added: the gradient of forced_gradients[forced_index].
    bool is_gradient = false;
    // A list has rows whose number depends on the data. Its last axis but one has room for the most
    // that there can be, and the first row that is not in use starts with NaN.
    bool is_list = false;
    int forced_index = 0;
    // An input that holds a gradient of this result, which the backward pass starts from.
    ValueId given_gradient = kNoValue;
  };
  struct ParameterValue {
    ValueId value = kNoValue;
    bool wants_gradient = false;
  };
  // With each forward pass: parameter = decay * parameter + weight * statistic.
  struct RunningSum {
    int parameter = 0;
    ValueId statistic = kNoValue;
    float weight = 1;
    float decay = 1;
    int layer = 0;
  };

  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<LayerOrigin> layers;
  std::vector<float> constants;

  std::vector<Input> inputs;
  std::map<int, ParameterValue> parameters;  // By index in the ParameterTable.
  std::vector<RunningSum> running_sums;
  // The net's outputs sorted by name, then any other blobs to keep. The loss is the weighted sum
  // of their elements.
  std::vector<Blob> results;
  std::vector<ValueId> forced_gradients;  // Values whose gradients are to be results.

  const TensorSpec& spec(ValueId value) const { return values[value].spec; }
  const Shape& shape(ValueId value) const { return spec(value).shape; }

  ValueId AddValue(Value value);
  // Appends a node and returns its one output.
  ValueId Emit(Node node, TensorSpec output);

  // Calls `visit` with each value that is used from outside the nodes.
  template <typename Visit>
  void ForEachExport(Visit visit) {
    for (Blob& result : results) visit(result.value);
    for (RunningSum& sum : running_sums) visit(sum.statistic);
    for (ValueId& value : forced_gradients) visit(value);
  }
};

// A node, with the shapes, types and layouts of its operands.
struct OperandSpecs {
  const Graph& graph;
  const Node& node;

  const TensorSpec& in(size_t index) const { return graph.spec(node.inputs[index]); }
  const TensorSpec& out(size_t index = 0) const { return graph.spec(node.outputs[index]); }
  // Requires: the node's op is of that kind.
  template <typename Kind>
  const Kind& op() const {
    return node.op.Get<Kind>();
  }
};

}  // namespace doppio
