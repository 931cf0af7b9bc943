#pragma once

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "data/stores/store.h"
#include "support/process.h"
#include "support/temp_dir.h"

namespace doppio::test {

struct Refusal {
  const char* why;
  std::string command;
  const char* message;
};

class DataToolTest : public testing::Test {
 protected:
  // Runs a command line with the tools on its PATH.
  ProcessResult Shell(const std::string& command) const {
    return RunShell(dir_.path(), fmt::format("PATH={}:$PATH; {}", Tool(""), command));
  }

  // Each command must fail with one message and leave nothing in the folder "out".
  void ExpectRefused(const std::vector<Refusal>& refusals) const {
    std::filesystem::create_directory(dir_.Path("out"));
    for (const auto& [why, command, message] : refusals) {
      SCOPED_TRACE(why);
      const ProcessResult result = Shell(command);
      EXPECT_EQ(result.status, 1);
      EXPECT_THAT(result.output, testing::HasSubstr(message));
      EXPECT_EQ(CountOf(result.output, "\n"), 2) << result.output;
      EXPECT_TRUE(std::filesystem::is_empty(dir_.Path("out")));
    }
  }

  std::unique_ptr<Store> Open(const std::string& name) const {
    return OpenStore({.path = dir_.Path(name)}, Access::kInOrder);
  }

  TempDir dir_;
};

}  // namespace doppio::test
