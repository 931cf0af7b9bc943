#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

// How any part of the process reports what it spent its time on. Unless a timeline is being
// recorded, that costs one load.
namespace doppio {

enum class Track { kCompute, kData, kCommunication };

// Something that the calling thread did. The events of one thread and track nest or are disjoint.
struct TraceEvent {
  using Clock = std::chrono::steady_clock;

  Track track = Track::kCompute;
  std::string_view name;
  std::string_view key;  // `key` and `value` are one optional detail, such as "batch" and "7".
  std::string_view value;
  Clock::time_point begin;
  Clock::time_point end;
};

class TraceSink {
 public:
  virtual ~TraceSink() = default;
  // Any thread may call it.
  virtual void Add(const TraceEvent& event) = 0;
};

// Returns the sink, or null while nothing is recorded. A sink must outlive the spans that began
// while it was set.
TraceSink* CurrentTraceSink();
void SetTraceSink(TraceSink* sink);

// An event that lasts as long as this object. Its texts must last as long too.
class TraceSpan {
 public:
  TraceSpan(Track track, std::string_view name, std::string_view key = {}, int64_t value = 0)
      : sink_(CurrentTraceSink()), event_{.track = track, .name = name, .key = key}, value_(value) {
    if (sink_ != nullptr) event_.begin = TraceEvent::Clock::now();
  }
  TraceSpan(const TraceSpan&) = delete;
  TraceSpan& operator=(const TraceSpan&) = delete;
  ~TraceSpan() {
    if (sink_ != nullptr) End();
  }

 private:
  void End();

  TraceSink* sink_;
  TraceEvent event_;
  int64_t value_;
};

}  // namespace doppio
