// The critical path of made-up work, on clocks that the work itself moves.

#include "observe/critical_path.h"

#include <gmock/gmock.h>

#include "device/cpu/parallel.h"
#include "support/net_harness.h"
#include "support/net_text.h"

namespace doppio::test {
namespace {

thread_local double fake_thread_ms = 0;

TEST(CriticalPath, IsTheSerialTimePlusTheLongestThreadOfEachRegion) {
  const Plan plan = CompileText(Input("x", {2, 3}) + Probe("x"));
  SetLibraryThreads(3);
  std::vector<std::vector<ThreadTimes>> runs(3, std::vector<ThreadTimes>(plan.size()));
  for (int run = 0; run < 3; ++run) {
    PathMeter meter([] { return fake_thread_ms; });
    fake_thread_ms += 2;
    // The first thread takes two parts. In each run, another thread is interrupted.
    ForEachPart(4, [&](int part) { fake_thread_ms += part + 1 + (part == run ? 50 : 0); });
    ForEachPart(1, [](int /*part*/) { fake_thread_ms += 1; });
    meter.Lap(runs[run].front());
    ForEachPart(2, [](int part) { fake_thread_ms += 4 * part; });
    meter.Lap(runs[run].back());
  }
  EXPECT_EQ(CriticalPathLines(plan, runs).back(),
            "Critical path: 12.000 ms of 17.000 ms of work, so 1.4 threads are busy; 2 barriers");
}

}  // namespace
}  // namespace doppio::test
