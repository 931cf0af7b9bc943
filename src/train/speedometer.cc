#include "train/speedometer.h"

#include <glog/logging.h>

#include <chrono>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "base/activity.h"

namespace doppio {
namespace {

Vantage VantageOf(Job& job) {
  if (job.device.lookahead() == 0) return Vantage::kCpu;
  const bool sums = job.team.size() > 1 && job.team.exchange().on_device();
  return sums ? Vantage::kGpuSumming : Vantage::kGpu;
}

// Only differences mean anything.
Timesheet ReadClocks() {
  const auto seconds = [](std::chrono::duration<double> time) { return time.count(); };
  return {seconds(std::chrono::steady_clock::now().time_since_epoch()),
          seconds(TimeSpent(Activity::kWaitingForData)),
          seconds(TimeSpent(Activity::kWaitingForRanks))};
}

}  // namespace

Speedometer::Speedometer(Job& job, int64_t shards, std::optional<int64_t> batch_size)
    : job_(job),
      shards_(shards),
      batch_size_(batch_size),
      vantage_(VantageOf(job)),
      finder_(vantage_) {}

void Speedometer::BeginStep() {
  ++steps_;
  if (lap_start_) return;
  job_.team.Barrier();  // Or the others would count rank 0's snapshot as communication.
  lap_start_ = ReadClocks();
}

void Speedometer::Pause() {
  if (lap_start_) Lap();
  lap_start_.reset();
}

void Speedometer::Log() {
  if (lap_start_) Lap();
  const auto batches = static_cast<double>(std::exchange(steps_, 0) * shards_);
  const Timesheet own = std::exchange(sheet_, {});
  const std::vector<std::string> notes = job_.team.Gather(
      std::string(reinterpret_cast<const char*>(&own), sizeof(own)) + job_.team.world().host);
  if (!job_.is_root()) return;

  std::vector<Timesheet> sheets(notes.size());
  for (size_t rank = 0; rank < notes.size(); ++rank) {
    CHECK_GE(notes[rank].size(), sizeof(own));
    std::memcpy(&sheets[rank], notes[rank].data(), sizeof(own));
  }
  LOG(INFO) << DescribeSpeed(batches * static_cast<double>(batch_size_.value_or(1)),
                             batch_size_ ? "images" : "batches", sheets, vantage_);
  if (shards_ % job_.team.size() != 0) return;  // A rank with one shard more would seem slow.
  if (const std::optional<SlowRank> slow = finder_.Add(sheets)) {
    LOG(WARNING) << Describe(*slow, notes[slow->rank].substr(sizeof(own)));
  }
}

void Speedometer::Lap() {
  Timesheet lap = ReadClocks();
  lap -= *std::exchange(lap_start_, lap);
  sheet_ += lap;
}

}  // namespace doppio
