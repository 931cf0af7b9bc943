#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "base/error.h"
#include "world/wording.h"
#include "world/world.h"

// Parts of the messages about forming a job.
namespace doppio {

// Such as "a:29500 (MASTER_ADDR, MASTER_PORT)".
std::string Describe(const Master& master);

// `missing` did not come to `place` in `time`.
Error NeverCame(const std::vector<int>& missing, const World& world, const std::string& place,
                std::chrono::milliseconds time, const std::string& remark = "");

// Says now and then what a long wait is for.
class WaitNotice {
 public:
  bool IsDue();

 private:
  std::chrono::steady_clock::duration gap_ = std::chrono::seconds(3);
  std::chrono::steady_clock::time_point next_ = std::chrono::steady_clock::now() + gap_;
};

}  // namespace doppio
