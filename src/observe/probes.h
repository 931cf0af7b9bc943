#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "device/device.h"

namespace doppio {

// Where a shard's trouble began.
struct Finding {
  enum class Kind : int32_t {
    kResult,    // The node made a value that is not finite from finite ones.
    kData,      // It read one from the graph's input of that number,
    kWeights,   // or from a parameter.
    kGradient,  // All is finite, and it made the largest gradient.
    kNothing,
  };
  Kind kind = Kind::kNothing;
  int node = 0;
  int input = 0;
  int32_t size = 0;  // Of that gradient: the bits of its squared norm, which order as that does.

  // The lesser is the better explanation.
  auto order() const { return std::tuple(std::max(kind, Kind::kWeights), -size, node); }
};

// A net's forward and backward pass with a probe on every value. It contributes nothing to the
// gradients, so it runs on one rank alone.
class Probes {
 public:
  explicit Probes(Graph graph);

  // To be compiled without a backward pass, and without optimising.
  const Graph& graph() const { return probed_; }
  const Node& node(int index) const { return nodes_[index]; }

  // After a run. Values that reach neither the loss, a gradient nor a running sum are passed over,
  // such as the infinities of a mask.
  Finding Read(Program& program) const;

 private:
  ValueId Keep(Op op, ValueId value);
  void Watch(ValueId value);
  std::vector<bool> FindHarmful(Program& program) const;
  Finding Blame(int node, const std::vector<bool>& harmful) const;
  Finding LargestGradient(Program& program) const;

  Graph probed_;
  std::vector<Node> nodes_;             // Without the probes.
  std::vector<ValueId> contributions_;  // What a step's update depends on.
  std::map<ValueId, ValueId> zeros_;    // For each value, a result that is 0 or NaN.
  std::map<ValueId, ValueId> squares_;  // For each gradient.
};

}  // namespace doppio
