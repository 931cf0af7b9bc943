#include "runtime/plan_cache.h"

#include <algorithm>

#include "runtime/segment.h"

namespace doppio {

std::shared_ptr<const Segment> PlanCache::Get(Job& job, Net& net, const SegmentRequest& request) {
  const auto cached = std::ranges::find_if(
      segments_, [&](const auto& segment) { return segment->request() == request; });
  if (cached != segments_.end()) {
    segments_.splice(segments_.begin(), segments_, cached);
  } else {
    segments_.push_front(std::make_shared<Segment>(job, net, request));
    if (segments_.size() > kCapacity) segments_.pop_back();
  }
  return segments_.front();
}

}  // namespace doppio
