#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "device/device.h"

namespace doppio {

// Compiles for another device and shares its flat buffers, but loads nothing: it has no arena, and
// its Programs are null. So a Plan of any size can be looked at.
class PlanningDevice : public Device {
 public:
  explicit PlanningDevice(Device& real) : real_(real) {}

  const Target& target() const override { return real_.target(); }
  std::string Describe() const override { return real_.Describe(); }
  int lookahead() const override { return real_.lookahead(); }
  void Connect(Exchange& exchange) override { real_.Connect(exchange); }
  void Allocate(Space space, int64_t floats) override { real_.Allocate(space, floats); }
  void Write(Space space, int64_t begin, std::span<const float> values) override {
    real_.Write(space, begin, values);
  }
  std::vector<float> Read(Space space, Range range) override { return real_.Read(space, range); }
  DeviceBuffer NewBuffer(int64_t bytes) override { return real_.NewBuffer(bytes); }
  DeviceBuffer CopyOf(Space space, int64_t floats) override { return real_.CopyOf(space, floats); }
  std::vector<float> Read(const DeviceBuffer& buffer, Range range) override {
    return real_.Read(buffer, range);
  }
  std::unique_ptr<Program> Load(const Plan& /*plan*/) override { return nullptr; }

 private:
  Device& real_;
};

}  // namespace doppio
