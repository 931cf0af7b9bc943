#pragma once

#include "device/cuda/context.h"
#include "device/cuda/cuda_target.h"

namespace doppio::cuda {

// The GPUs that this process sees. Throws Error if there is none.
std::vector<GpuInfo> ListGpus();

// Weights, gradients and history stay on the GPU, and the host runs one step ahead of it.
class CudaDevice : public Device {
 public:
  explicit CudaDevice(const GpuOptions& options) : context_(options), target_(context_) {}

  const Target& target() const override { return target_; }
  std::string Describe() const override;
  int lookahead() const override { return Schedule::kSlots - 1; }
  void Connect(Exchange& exchange) override { context_.Connect(exchange); }
  void Allocate(Space space, int64_t floats) override;
  void Write(Space space, int64_t begin, std::span<const float> values) override;
  std::vector<float> Read(Space space, Range range) override;
  DeviceBuffer NewBuffer(int64_t bytes) override;
  DeviceBuffer CopyOf(Space space, int64_t floats) override;
  std::vector<float> Read(const DeviceBuffer& buffer, Range range) override;
  std::unique_ptr<Program> Load(const Plan& plan) override;

 protected:
  virtual Schedule ScheduleFor(const Plan& plan) const {
    return MakeSchedule(plan, context_.summing());
  }

 private:
  std::vector<float> Download(const std::byte* floats, Range range);

  Context context_;
  CudaTarget target_;
  int64_t arena_bytes_ = -1;
};

}  // namespace doppio::cuda
