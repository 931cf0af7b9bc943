#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "runtime/devices/devices.h"
#include "runtime/job.h"
#include "world/cores.h"

namespace doppio {

// How a job runs, from the flags of a command or from the options of a program.
struct JobOptions {
  DeviceRequest device;
  ReduceOptions reduce;
  BatchOptions batch;
  int64_t bucket_bytes = kDefaultBucketBytes;
};

// Whether the value of --precision asks for bfloat16. Throws Error.
bool IsBf16(std::string_view precision);

// Throws Error for options that no job can honour, alone or together.
void CheckJobOptions(const JobOptions& options);

// Returns this rank's share of the cores, once its team has formed. `first` is the share that it
// claimed for `guessed_host_size` ranks on its host. A collective; throws Error.
CoreShare SettleCores(Team& team, const CoreShare& first, int guessed_host_size,
                      std::optional<int> threads);

// A job on a device that is joined to no other, for work that runs no step.
Job JobWithoutSteps(Team& team, Device& device, const JobOptions& options);

// A job with a device of its own, which is joined to those of the other ranks.
class OpenJob {
 public:
  // Opens and connects the device, and pins the threads. It is a collective, and throws Error. The
  // team must outlive the job.
  OpenJob(Team& team, const JobOptions& options);

  Job& job() { return job_; }

 private:
  OpenedDevice device_;
  Job job_;
};

}  // namespace doppio
