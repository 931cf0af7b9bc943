#pragma once

#include <map>
#include <set>
#include <vector>

#include "runtime/segment.h"

namespace doppio {

// Tells which tops of a net get a gradient in a backward pass.
class GradientRoute {
 public:
  // The pass starts from `sources`, and leads to the parameters that learn and to `wanted`.
  GradientRoute(const Net& net, const std::vector<SegmentRequest::Result>& sources,
                const std::vector<TopId>& wanted);

  bool Has(TopId top) const { return has_gradient_[outline_.top(top).value]; }
  bool Enters(LayerRange layers) const;

 private:
  const NetOutline& outline_;
  std::vector<bool> has_gradient_;  // By the values of the net's graph.
};

// The gradients of one shard, on their way back over segments and host layers. Those of parameters
// gather in the device's gradient buffer. Methods throw Error.
class BackwardPass {
 public:
  BackwardPass(Job& job, Net& net, const GradientRoute& route)
      : job_(job), net_(net), route_(route) {}

  // The gradients of the tops on cuts. A top's gradient is complete once the pass has gone over all
  // layers that take the top.
  TensorsByTop& gradients() { return gradients_; }
  // The parameters that have a gradient so far.
  const std::set<int>& parameters() const { return parameters_; }

  // Runs the segment's backward Plan on the blobs of its forward pass.
  void Over(const Segment& segment, const PassBlobs& blobs, const StepState& state,
            const Program::StepObserver& after_step);
  // Calls a host layer backward. Its tops that are among `losses` have their weights as gradients.
  void OverHostLayer(int layer, const std::vector<SegmentRequest::Result>& losses);

 private:
  void Add(TopId top, const Shape& shape, std::vector<float> term);

  Job& job_;
  Net& net_;
  const GradientRoute& route_;
  TensorsByTop gradients_;
  std::set<int> parameters_;
};

// Returns the parameters of those layers that want a gradient, in rising order.
std::vector<int> LearnedParametersIn(const Net& net, LayerRange layers);

}  // namespace doppio
