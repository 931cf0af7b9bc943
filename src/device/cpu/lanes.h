#pragma once

#include <functional>
#include <span>
#include <vector>

#include "device/cpu/kernel.h"

namespace doppio {

// Returns the number of slices that the node runs on, which is 1 outside a loop.
int64_t SlicesOf(const OperandSpecs& specs);

// One thread's part of the workspace of a step in a loop: the kernel's own, then room for what it
// sums over its slices.
int64_t LaneFloats(const Graph& graph, const Node& node, const Kernel& kernel);

// Runs the loops of a Plan. Each thread takes its share of the slices through all steps of a loop,
// and the threads' sums are added at the end, in their order.
class LaneRunner {
 public:
  struct Context {
    std::span<const Kernel> kernels;  // One for each step of the Plan.
    std::function<std::byte*(ValueId)> address_of;
    std::byte* arena;
    const StepState& state;
    const Program::StepObserver& after_step;  // It is called for the calling thread's slices only.
  };

  LaneRunner(const Plan& plan, const CpuOptions& options);

  void Run(const Plan::Loop& loop, const Context& context);

 private:
  // Images that a step fetches for another: those of this slice, or of the next.
  struct Errand {
    ValueId images;
    int slices_ahead;
  };

  void AssignErrands(const Plan::Loop& loop);
  int lanes() const { return static_cast<int>(addresses_.size()); }
  float* WorkspaceOf(int step, int lane, const Context& context) const;
  void RunSlice(const Plan::Loop& loop, int step, Share slices, int64_t slice,
                const Context& context);
  void AddSums(const Plan::Loop& loop, int busy, const Context& context) const;
  void Merge(const Plan::Loop& loop, int step, int busy, const Context& context) const;

  const Plan& plan_;
  const simd::Kernels& simd_;
  std::vector<std::vector<std::byte*>> addresses_;  // Room for each lane's operand addresses.
  std::vector<std::vector<Errand>> errands_;        // For each step.
};

}  // namespace doppio
