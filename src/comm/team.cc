#include "comm/team.h"

#include <cstdint>
#include <optional>

#include "comm/collective_queue.h"
#include "comm/reducer.h"
#include "comm/transport.h"

namespace doppio {

using Round = CollectiveQueue::Round;

class Team::Impl {
 public:
  World world;
  std::optional<CollectiveQueue> queue;  // A world of one has nothing to exchange.
};

Team::Team(const World& world, const CoreShare& cores, std::chrono::milliseconds patience)
    : impl_(std::make_unique<Impl>()) {
  impl_->world = world;
  if (world.size == 1) return;
  impl_->queue.emplace(ConnectOverMpi(world, cores.oversubscribed), world, patience);
}

Team::~Team() = default;

const World& Team::world() const { return impl_->world; }

std::string_view Team::UseReduceMethod(ReduceMethod method) {
  if (impl_->queue) impl_->queue->UseReduceMethod(method);
  return ReducerName(method, world());
}

void Team::StartSum(std::span<float> bucket) {
  if (impl_->queue) impl_->queue->QueueSum(bucket);
}

void Team::WaitForSums() {
  if (impl_->queue) impl_->queue->RunSums();
}

void Team::Sum(std::span<double> values) {
  if (!impl_->queue) return;
  impl_->queue->Run(Round::kSumOfDoubles, values.size(),
                    [&](Communicator& communicator) { communicator.AllReduce(values); });
}

void Team::Broadcast(std::span<std::byte> bytes) {
  if (!impl_->queue) return;
  impl_->queue->Run(Round::kBroadcast, bytes.size(),
                    [&](Communicator& communicator) { communicator.Broadcast(bytes); });
}

void Team::Broadcast(std::string& text) {
  uint64_t length = text.size();
  Broadcast(std::as_writable_bytes(std::span(&length, 1)));
  text.resize(length);
  Broadcast(std::as_writable_bytes(std::span(text)));
}

void Team::Barrier() {
  // The roll call is all that it takes.
  if (impl_->queue) impl_->queue->Run(Round::kBarrier, 0, [](Communicator& /*unused*/) {});
}

Team::Verdict Team::AgreeOnFailure(bool failed_here) {
  if (impl_->queue) return impl_->queue->AgreeOnFailure(failed_here);
  return {.report = failed_here, .everywhere = failed_here};
}

}  // namespace doppio
