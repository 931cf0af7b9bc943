#pragma once

#include <cstdint>
#include <fstream>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "base/trace.h"
#include "comm/team.h"

namespace doppio {

// While a TraceFile lives, the process's events go to a file in Chrome's trace event format. It
// must outlive the threads that report them. If the file is full or a write fails, it warns and
// stops.
class TraceFile final : public TraceSink {
 public:
  // The default limit holds half a million events, which a browser still opens in seconds.
  static constexpr int64_t kMostBytes = int64_t{64} << 20;

  // Rank 0 writes `path`, and rank R puts ".rankR" before its extension. A collective, which
  // starts the clocks of all ranks together. Throws Error.
  TraceFile(Team& team, const std::string& path, int64_t most_bytes = kMostBytes);
  TraceFile(const TraceFile&) = delete;
  TraceFile& operator=(const TraceFile&) = delete;
  ~TraceFile() override;

  void Add(const TraceEvent& event) override;

 private:
  int ThreadNumber(Track track);
  void Flush();
  void Close();

  std::string path_;
  int rank_;
  int64_t room_;
  TraceEvent::Clock::time_point origin_;
  std::mutex mutex_;
  std::ofstream file_;
  std::string pending_;  // Whole events, so that the file of a killed job ends after one.
  std::map<std::pair<Track, std::thread::id>, int> threads_;
};

}  // namespace doppio
