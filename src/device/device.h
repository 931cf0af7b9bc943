#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/host_ranks.h"
#include "graph/update_rule.h"
#include "plan/plan.h"

namespace doppio {

class Exchange;

// All that changes from one run of a Plan to the next. Kernels read it; no Plan holds any of it.
struct StepState {
  uint64_t seed = 0;
  int64_t serial = 0;  // The shards that the net has consumed before this one.
  int64_t shard = 0;   // This shard's number within its step.
  int64_t shards = 1;  // The number of shards in a step, over all ranks.
  // Whether this is the first, or the last, of the step's shards that this rank computes.
  bool first_on_rank = true;
  bool last_on_rank = true;
  float rate = 0;
  RuleCorrections corrections{};
  RuleStep blob_rules[kMostRules - 1];  // The two above, for the rules of single blobs.
  float average_share = 0;              // The weight of the new parameters in their moving average.

  // The solver's own rule is number 0.
  constexpr RuleStep OfRule(int rule) const {
    return rule == 0 ? RuleStep{rate, corrections} : blob_rules[rule - 1];
  }
};

// Memory of a device that lies outside its arena and its flat buffers. Copies share it, and none
// may outlive the device.
struct DeviceBuffer {
  std::shared_ptr<std::byte> data;
  int64_t bytes = 0;
};

// A Plan whose kernels are ready. A device may still be working when a call returns, and then
// throws a run's Error, for data that a layer cannot take, from a later call.
class Program {
 public:
  using StepObserver = std::function<void(int step)>;

  virtual ~Program() = default;

  // Call it before each Run of a Plan that updates the history, with the same state. It does the
  // work that needs other ranks, and changes nothing that lasts, so Run then waits for nobody.
  virtual void Prepare(const StepState& /*state*/) {}
  // Replays the Plan; after a rank's last shard that includes summing the buckets over the ranks.
  // `inputs` has the host memory of each of the graph's inputs, which is free again on return.
  // `after_step` is for timing: if given, it is called each time a step has ended.
  virtual void Run(const StepState& state, std::span<const void* const> inputs,
                   const StepObserver& after_step) = 0;
  // Makes later runs find a space in `buffer`, which must last until they have ended. With an empty
  // one they use the device's own. A Plan that has saved values needs this for Space::kSaved.
  virtual void Bind(Space space, const DeviceBuffer& buffer) = 0;

  // For a rank that has no shard of a step: it adds zeros to the other ranks' buckets.
  // Requires: the device is connected.
  virtual void RunIdle() = 0;
  // Waits for a result or the loss. Requires: `runs_ago` is at most the device's lookahead, and if
  // that is 0, the device has neither run nor loaded anything since.
  virtual std::vector<float> Read(ValueId value, int runs_ago = 0) = 0;
  // Waits for all runs, and throws what they have to report.
  virtual void Finish() = 0;
};

// What a device can reach at best, to compare a step with.
struct PeakRates {
  double flops = 0;
  double bytes_per_second = 0;  // Between the device and its main memory.
};

// Where Plans run. It holds the flat buffers that outlive a run, and one arena that its Programs
// share. Use from one thread. Every call may throw Error, or what the Exchange throws.
class Device {
 public:
  virtual ~Device() = default;

  virtual const Target& target() const = 0;
  // Names the device for the log, as in "CPU (avx2 kernels, 4 threads)".
  virtual std::string Describe() const = 0;
  // How many runs of a Program the host should queue before it reads the results of an earlier one.
  virtual int lookahead() const = 0;
  // Measures the device's peak rates, if it can. That takes a fraction of a second.
  virtual std::optional<PeakRates> MeasurePeak() { return std::nullopt; }

  // Makes runs sum their buckets. Call it first, if at all; `exchange` must outlive the device.
  virtual void Connect(Exchange& exchange) = 0;
  // Makes `ranks` divide the updates that are loaded later, and returns whether they will. It is a
  // collective. The history then lies in memory that they share, of which a fork gets no copy.
  // Requires: the parameters and the history are allocated, for the last time.
  virtual bool ShareUpdates(std::unique_ptr<HostRanks> /*ranks*/) { return false; }

  // Replaces a flat buffer with that many zeros.
  virtual void Allocate(Space space, int64_t floats) = 0;
  // Both wait for all runs.
  virtual void Write(Space space, int64_t begin, std::span<const float> values) = 0;
  virtual std::vector<float> Read(Space space, Range range) = 0;

  // The new buffer holds anything, and the copy what the flat buffer holds after all runs so far.
  virtual DeviceBuffer NewBuffer(int64_t bytes) = 0;
  virtual DeviceBuffer CopyOf(Space space, int64_t floats) = 0;
  virtual std::vector<float> Read(const DeviceBuffer& buffer, Range range) = 0;

  // Makes the Plan's kernels. The Plan and the device must outlive the Program.
  virtual std::unique_ptr<Program> Load(const Plan& plan) = 0;
};

}  // namespace doppio
