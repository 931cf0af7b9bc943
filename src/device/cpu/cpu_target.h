#pragma once

#include "device/cpu/kernel.h"
#include "plan/target.h"

namespace doppio {

class CpuTarget : public Target {
 public:
  explicit CpuTarget(const CpuOptions& options);

  bool CanFuse(const Graph& graph, const Node& fused) const override;
  bool CanFold(const Graph& graph, const Node& folded) const override;
  bool CanTrim(const Graph& graph, const Node& convolution) const override;
  Layout ImageLayout(const Graph& graph, const Node& node) const override;
  DataType ImageType(const Graph& graph, const Node& node) const override;
  bool TakesPitch(const Graph& graph, const Node& node, ValueId operand) const override;
  int64_t LeastSlice(const Graph& graph, const Node& node) const override;
  Lanes LanesForSlices() const override { return {options_.threads, options_.slice_bytes}; }
  KernelChoice ChooseKernel(const Graph& graph, const Node& node) const override;

  // The kernel that ChooseKernel describes: a tuned one where there is one, else the plain one.
  // For a slice, it runs on one thread.
  Kernel MakeKernel(const Graph& graph, const Node& node) const;
  // Their `threads` are the parts that kernels cut their work into.
  const CpuOptions& options() const { return options_; }
  // The threads that share those parts out.
  int threads() const { return threads_; }

 private:
  CpuOptions options_;
  CpuOptions in_a_lane_;
  int threads_;
};

}  // namespace doppio
