#include "device/cpu/path_meter.h"

#include <algorithm>
#include <ctime>
#include <iterator>
#include <utility>

namespace doppio {
namespace {

thread_local PathMeter* own_meter = nullptr;

}  // namespace

double PathMeter::ThreadMilliseconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) * 1e3 + static_cast<double>(time.tv_nsec) / 1e6;
}

PathMeter::PathMeter(Clock clock) : clock_(clock), serial_since_ms_(clock()) { own_meter = this; }

PathMeter::~PathMeter() { own_meter = nullptr; }

void PathMeter::Lap(ThreadTimes& times) {
  if (!region_.empty()) return;
  times.serial_ms += times_.serial_ms + Now() - serial_since_ms_;
  std::ranges::move(times_.regions, std::back_inserter(times.regions));
  times_ = {};
  serial_since_ms_ = Now();
}

PathMeter* PathMeter::OfThisThread() {
  return own_meter != nullptr && own_meter->region_.empty() ? own_meter : nullptr;
}

void PathMeter::BeginRegion(int threads) {
  times_.serial_ms += Now() - serial_since_ms_;
  region_.assign(threads, 0);
}

void PathMeter::EndRegion() {
  times_.regions.push_back(std::exchange(region_, {}));
  serial_since_ms_ = Now();
}

}  // namespace doppio
