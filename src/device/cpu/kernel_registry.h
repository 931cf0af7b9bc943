#pragma once

#include <cstdint>
#include <optional>

#include "device/cpu/kernel.h"

// The CPU's kernels, by the op that they compute.
//
// Every op has a plain kernel, which is simple, takes no fused operands, and is the oracle for the
// rest. An op may also have a tuned kernel, which is fast. That returns nothing for a node whose
// layout does not suit it, and so leaves the node to the plain kernel.
namespace doppio {

using KernelTest = bool (*)(const KernelRequest& request);
inline bool Never(const KernelRequest& /*request*/) { return false; }
inline bool Always(const KernelRequest& /*request*/) { return true; }
bool ReadsChannelsLast(const KernelRequest& request);

using PitchTest = bool (*)(const KernelRequest& request, ValueId operand);
inline bool NoOperand(const KernelRequest& /*request*/, ValueId /*operand*/) { return false; }
inline bool AnyOperand(const KernelRequest& /*request*/, ValueId /*operand*/) { return true; }
// An epilogue's operands share the result's offsets, so those three stay dense.
bool FirstInputOnly(const KernelRequest& request, ValueId operand);

// A kernel, and what the passes of a tuned Plan may ask of it. They ask the op's tuned kernel if it
// has one, and else its plain one. The first three tests come before the layouts are final.
struct KernelEntry {
  std::optional<Kernel> (*make)(const KernelRequest& request) = nullptr;
  // Whether it wants channels-last images. Only an op with LayoutRule::kImages is asked.
  KernelTest channels_last = Never;
  // With bfloat16 on: whether it rounds images of floats to that type, and whether it keeps that
  // type if an input has it already.
  KernelTest starts_bf16 = Never;
  KernelTest keeps_bf16 = Never;
  // Whether it computes the node together with what has been fused into it.
  KernelTest fuses = Never;
  // Whether that operand may lie among the channels of wider images.
  PitchTest takes_pitch = NoOperand;
  // The fewest samples on which a tuned kernel of a sliceable op runs well, or 0 if it needs the
  // whole batch. If this is null, one sample will do.
  int64_t (*least_slice)(const KernelRequest& request) = nullptr;
  // Whether it computes a convolution op together with what has been folded into it.
  KernelTest folds = Never;
  // Whether a convolution and its gradients take maps that lack their last rows and columns.
  KernelTest trims = Never;
};

enum class KernelSet : uint8_t { kPlain, kTuned };

// Returns true, so that it can initialise a constant.
bool RegisterKernel(KernelSet set, const OpType& type, const KernelEntry& entry);
// Returns null if the set has no kernel for that op.
const KernelEntry* FindKernel(KernelSet set, const OpType& type);

}  // namespace doppio

// DOPPIO_REGISTER_KERNEL(kTuned, Pool, .fuses = Always) makes the overload of MakeKernel for
// ops::Pool that op's tuned kernel. The further arguments set members of its KernelEntry.
#define DOPPIO_REGISTER_KERNEL(set, kind, ...)                                            \
  [[maybe_unused]] const bool k##kind##Registered =                                       \
      RegisterKernel(KernelSet::set, ops::kind::kType,                                    \
                     {.make = [](const KernelRequest& request) -> std::optional<Kernel> { \
                        return MakeKernel(request.op<ops::kind>(), request);              \
                      },                                                                  \
                      __VA_ARGS__})
