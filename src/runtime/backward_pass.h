#pragma once

#include <map>
#include <set>
#include <utility>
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

// Returns the tops whose gradients force_backward asks for.
std::vector<TopId> ForcedTops(const Net& net);

// What one call of a host layer has added to the gradients of tops, and such terms by layer.
using GradientTerms = std::vector<std::pair<TopId, Tensor>>;
using HostGradients = std::map<int, GradientTerms>;

// The gradients of one shard, on their way back over segments and host layers. Those of parameters
// gather in the device's gradient buffer. Methods throw Error.
class BackwardPass {
 public:
  BackwardPass(Job& job, Net& net) : job_(job), net_(net) {}

  // The gradients of the tops on cuts. A top's gradient is complete once the pass has gone over all
  // layers that take the top.
  TensorsByTop& gradients() { return gradients_; }
  // The parameters that have a gradient so far.
  const std::set<int>& parameters() const { return parameters_; }

  // Runs the segment's backward Plan on the blobs of its forward pass.
  void Over(const Segment& segment, const PassBlobs& blobs, const StepState& state,
            const Program::StepObserver& after_step);
  // Calls a host layer backward, for its parameters and its bottoms on `route`. Its tops that are
  // among `losses` have their weights as gradients.
  GradientTerms OverHostLayer(int layer, const std::vector<SegmentRequest::Result>& losses,
                              const GradientRoute& route);
  void Add(TopId top, const Tensor& term);

 private:
  void AddParameterGradients(int layer);

  Job& job_;
  Net& net_;
  TensorsByTop gradients_;
  std::set<int> parameters_;
};

// Returns the parameters of those layers that want a gradient, in rising order.
std::vector<int> LearnedParametersIn(const Net& net, LayerRange layers);

}  // namespace doppio
