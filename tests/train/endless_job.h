#pragma once

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "format/weights/snapshot_series.h"
#include "support/tiny_job.h"

namespace doppio::test {

inline constexpr const char* kSmoothedLoss = "iters), loss = ";
inline constexpr const char* kTestLoss = "Test net output #1: loss = ";

inline std::string Listing(const TinyJob& job, const std::string& pattern) {
  return RunShell(job.path(), fmt::format("LC_ALL=C ls -A | grep '{}' | xargs", pattern)).output;
}

// Of the prefix "run", the highest iteration first.
inline std::vector<SnapshotSeries::Entry> States(const TinyJob& job) {
  return SnapshotSeries(job.Path("run"), /*hdf5=*/false).List();
}

// A job that trains until a script ends it. It tests often, so that it may end in a test.
class EndlessJob : public TinyJob {
 public:
  explicit EndlessJob(int ranks, std::string flags = "") : ranks_(ranks), flags_(std::move(flags)) {
    Edit("solver.prototxt", "base_lr: 0.02", "base_lr: 0.002 average_loss: 50");
    Edit("solver.prototxt", "max_iter: 6", "max_iter: 1000000000");
    Edit("solver.prototxt", "display: 1", "display: 4");
    Edit("solver.prototxt", "test_iter: 5", "test_iter: 9");
  }

  // The words before `caffe`, in place of `caffe launch`.
  void StartWith(std::string words) { starter_ = std::move(words); }

  // In the script, $job is the launcher or the lone rank, `rank N` prints a rank's process, and
  // `await TEXT [COUNT]` waits for the log. Returns the job's status.
  int Run(const std::string& script, const std::string& fields = "",
          const std::string& output = ">log") const {
    const std::string command =
        !starter_.empty() ? starter_ + Tool("caffe")
        : ranks_ > 1      ? fmt::format("{} launch --nproc_per_node={}", Tool("caffe"), ranks_)
                          : Tool("caffe");
    Write("log", "");
    Write("script.sh", fmt::format(R"sh(
      set -m  # Else a command in the background ignores SIGINT.
      await() {{
        while kill -0 $job && (($(grep -c "$1" log) < ${{2:-1}})); do sleep 0.01; done
      }}
      rank() {{
        for pid in $(grep -ls "^PPid:.$job$" /proc/[0-9]*/status | cut -d/ -f3); do
          grep -qzxE "(OMPI_COMM_WORLD_)?RANK=$1" /proc/$pid/environ && echo $pid
        done
      }}
      OMP_NUM_THREADS=1 {} train $DOPPIO_TEST_FLAGS --solver=solver.prototxt \
        --set='snapshot_prefix: "run" {}' {} {} 2>&1 &
      job=$!
      trap 'kill -KILL $job' TERM
      {}
      wait $job)sh",
                                   command, fields, flags_, output, script));
    return RunShell(path(), "bash script.sh").status;
  }

  // From the newest snapshot on, the weights and the log are those of an unbroken run.
  void ExpectExactResume() const {
    // A job of no steps waits for a snapshot that is still being written.
    Train("run", "max_iter: 0", ranks_, flags_ + " --resume");
    ASSERT_THAT(States(*this), testing::Not(testing::IsEmpty())) << Read("log");
    const int last = States(*this)[0].iteration + 6;
    const std::string fields = fmt::format("max_iter: {}", last);
    const std::string rest = Train("run", fields, ranks_, flags_ + " --resume");
    const std::string whole = Train("whole", fields, ranks_, flags_);
    EXPECT_THAT(rest, testing::Not(testing::HasSubstr("Passing over")));
    EXPECT_TRUE(Read(fmt::format("run_iter_{}.caffemodel", last)) ==
                Read(fmt::format("whole_iter_{}.caffemodel", last)));
    for (const char* lead : {kSmoothedLoss, kTestLoss}) {
      const std::vector<float> all = NumbersAfter(whole, lead);
      const std::vector<float> own = NumbersAfter(rest, lead);
      ASSERT_THAT(own, testing::Not(testing::IsEmpty())) << rest;
      EXPECT_EQ(own, std::vector(all.end() - std::ssize(own), all.end())) << lead;
    }
  }

 private:
  int ranks_;
  std::string flags_;
  std::string starter_;
};

}  // namespace doppio::test
