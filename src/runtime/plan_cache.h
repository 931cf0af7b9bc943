#pragma once

#include <list>
#include <memory>

namespace doppio {

class Net;
class Segment;
struct Job;
struct SegmentRequest;

// A bounded cache of the segments that a job's nets have run most recently. An evicted segment
// lives on while someone holds it.
class PlanCache {
 public:
  static constexpr size_t kCapacity = 64;

  // Returns the segment for `request`, and compiles it unless it is cached. Throws Error.
  std::shared_ptr<const Segment> Get(Job& job, Net& net, const SegmentRequest& request);

 private:
  std::list<std::shared_ptr<const Segment>> segments_;  // The latest to be used comes first.
};

}  // namespace doppio
