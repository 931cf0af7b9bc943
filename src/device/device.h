#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "plan/plan.h"

namespace doppio {

// All that changes from one run of a Plan to the next. Kernels read it; no Plan holds any of it.
struct StepState {
  uint64_t seed = 0;
  int64_t serial = 0;         // The shards that the net has consumed before this one.
  int64_t shard = 0;          // This shard's number within its step,
  int64_t shards = 1;         // of so many over all ranks.
  bool first_on_rank = true;  // Within the step.
  bool last_on_rank = true;
  float rate = 0;  // For Adam, with its correction of the bias.
};

// A Plan whose kernels are ready.
class Program {
 public:
  using StepObserver = std::function<void(int step)>;

  virtual ~Program() = default;

  // Replays the Plan. `inputs` has the host memory of each of the graph's inputs. `after_step`, if
  // given, is called as each step ends. Throws Error for data that a layer cannot take.
  virtual void Run(const StepState& state, std::span<const void* const> inputs,
                   const StepObserver& after_step) = 0;
  // A result or the loss. Requires: the device has neither run nor loaded anything since Run.
  virtual std::vector<float> Read(ValueId value) const = 0;
};

// Where Plans run. It holds the flat buffers that outlive a run, and one arena that its Programs
// share. Use from one thread.
class Device {
 public:
  virtual ~Device() = default;

  virtual const Target& target() const = 0;
  // For the log, such as "CPU (avx2, 4 threads)".
  virtual std::string Describe() const = 0;

  // Replaces a flat buffer with that many zeros. Throws Error.
  virtual void Allocate(Space space, int64_t floats) = 0;
  // Part of a flat buffer, for the host to read and write between steps.
  virtual std::span<float> Map(Space space, Range range) = 0;

  // The Plan and the device must outlive the result. Throws Error.
  virtual std::unique_ptr<Program> Load(const Plan& plan) = 0;
};

}  // namespace doppio
