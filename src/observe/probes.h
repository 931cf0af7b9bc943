#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "device/device.h"

namespace doppio {

// Where a shard's non-finite values began.
struct Finding {
  enum class Kind : int32_t {
    kResult,    // The node made a value that is not finite from finite ones.
    kData,      // The node read a non-finite value from the graph input numbered `input`.
    kWeights,   // The node read a non-finite value from a parameter.
    kGradient,  // All values are finite, and the node made the largest gradient.
    kNothing,
  };
  Kind kind = Kind::kNothing;
  int node = 0;
  int input = 0;
  // For kGradient, the bits of the gradient's squared norm, which sort as the norm does.
  int32_t size = 0;

  // Returns a sort key. The finding with the lesser key is the better explanation.
  auto order() const { return std::tuple(std::max(kind, Kind::kWeights), -size, node); }
};

// A net's forward and backward pass with a probe on every value. It contributes nothing to the
// gradients, so it runs on one rank alone.
class Probes {
 public:
  explicit Probes(Graph graph);

  // Returns the probed graph. Compile it without a backward pass, and without optimising.
  const Graph& graph() const { return probed_; }
  const Node& node(int index) const { return nodes_[index]; }

  // Returns what the probes have found in the last run of `program`. Values that reach neither the
  // loss, a gradient nor a running sum are passed over, such as the infinities of a mask.
  Finding Read(Program& program) const;

 private:
  ValueId Keep(Op op, ValueId value);
  void Watch(ValueId value);
  std::vector<bool> FindHarmful(Program& program) const;
  Finding Blame(int node, const std::vector<bool>& harmful) const;
  Finding LargestGradient(Program& program) const;

  Graph probed_;
  std::vector<Node> nodes_;             // The graph's nodes without the probes.
  std::vector<ValueId> contributions_;  // What a step's update depends on.
  std::map<ValueId, ValueId> zeros_;    // For each value, a result that is 0 or NaN.
  std::map<ValueId, ValueId> squares_;  // For each gradient, a result that is its sum of squares.
};

}  // namespace doppio
