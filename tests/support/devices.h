#pragma once

#include <functional>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "device/device.h"

namespace doppio::test {

// One way to run a net.
struct DeviceConfig {
  std::string name;  // Letters, digits and underscores.
  std::function<std::unique_ptr<Device>()> make;
  bool optimize = true;
};

// Every configuration that this machine can run. A device added here gets every kernel test.
const std::vector<DeviceConfig>& DeviceConfigs();
// The oracle: plain kernels on one thread, with no optimising pass.
const DeviceConfig& PlainCpu();
// What a user gets by default, on one thread.
const DeviceConfig& TunedCpu();

inline void PrintTo(const DeviceConfig& config, std::ostream* out) { *out << config.name; }

}  // namespace doppio::test

// Declares a suite whose TEST_Ps run on each DeviceConfig.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name.
#define DOPPIO_DEVICE_SUITE(suite)                                                               \
  using suite = ::testing::TestWithParam<::doppio::test::DeviceConfig>;                          \
  INSTANTIATE_TEST_SUITE_P(Devices, suite, ::testing::ValuesIn(::doppio::test::DeviceConfigs()), \
                           ::testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)
