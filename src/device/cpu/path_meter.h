#pragma once

#include <vector>

namespace doppio {

// The CPU time of some work, in milliseconds. Waiting for other threads is not counted, so the
// figures hold even if the threads outnumber the cores.
struct ThreadTimes {
  double serial_ms = 0;
  std::vector<std::vector<double>> regions;  // Each thread's time in each parallel region.
};

// While one lives, it measures the thread that made it and the regions that this thread starts with
// RunParts. Of a library's own regions it sees only this thread's part, as serial time.
class PathMeter {
 public:
  // Returns the calling thread's CPU time in milliseconds.
  using Clock = double (*)();
  static double ThreadMilliseconds();

  explicit PathMeter(Clock clock = ThreadMilliseconds);
  PathMeter(const PathMeter&) = delete;
  PathMeter& operator=(const PathMeter&) = delete;
  ~PathMeter();

  // Adds the time since the last call to `times`. A region counts once it has ended.
  void Lap(ThreadTimes& times);

  // The rest is for RunParts. This returns null if the thread has no meter, or is within a region.
  static PathMeter* OfThisThread();
  void BeginRegion(int threads);
  double Now() const { return clock_(); }
  // Each thread of the region may call it at once, for its own number.
  void AddToThread(int thread, double ms) { region_[thread] += ms; }
  void EndRegion();

 private:
  Clock clock_;
  double serial_since_ms_;
  std::vector<double> region_;  // It is empty outside a region.
  ThreadTimes times_;
};

}  // namespace doppio
