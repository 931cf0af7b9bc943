#pragma once

#include <list>
#include <memory>

namespace doppio {

class Net;
class Segment;
struct Job;
struct SegmentRequest;

// The segments that a job's nets have run last. One that is dropped lives on for those who hold it.
class PlanCache {
 public:
  static constexpr size_t kCapacity = 64;

  // Compiles the segment unless it is here. Throws Error.
  std::shared_ptr<const Segment> Get(Job& job, Net& net, const SegmentRequest& request);

  size_t size() const { return segments_.size(); }

 private:
  std::list<std::shared_ptr<const Segment>> segments_;  // The latest to be used comes first.
};

}  // namespace doppio
