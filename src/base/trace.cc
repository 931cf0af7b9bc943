#include "base/trace.h"

#include <atomic>
#include <string>

namespace doppio {
namespace {

std::atomic<TraceSink*>& Sink() {
  static constinit std::atomic<TraceSink*> sink = nullptr;
  return sink;
}

}  // namespace

TraceSink* CurrentTraceSink() { return Sink().load(std::memory_order_acquire); }

void SetTraceSink(TraceSink* sink) { Sink().store(sink, std::memory_order_release); }

void TraceSpan::End() {
  TraceEvent event = event_;
  event.end = TraceEvent::Clock::now();
  const std::string value = std::to_string(value_);
  event.value = value;
  sink_->Add(event);
}

}  // namespace doppio
