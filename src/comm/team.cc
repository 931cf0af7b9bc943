#include "comm/team.h"

#include <cstdint>
#include <limits>
#include <optional>

#include "base/error.h"
#include "base/shape.h"
#include "comm/collective_queue.h"
#include "comm/nccl_reducer.h"
#include "comm/reducer.h"
#include "comm/transport.h"

namespace doppio {

using Round = CollectiveQueue::Round;

class Team::Impl final : public Exchange {
 public:
  bool on_device() const override { return uses_nccl; }

  void StartSum(std::span<float> bucket, void* stream) override {
    if (!queue) return;
    if (uses_nccl) {
      nccl->StartSum(bucket, stream);
    } else {
      queue->QueueSum(bucket);
    }
  }

  void WaitForSums() override {
    if (queue) queue->RunSums();
  }

  void Poll() override {
    if (nccl) {
      nccl->Poll();
    } else if (queue) {
      queue->CheckPeers();
    }
  }

  void Abandon() noexcept override {
    if (nccl) queue->GiveUp(/*failed_here=*/true);
  }

  World world;
  std::optional<CollectiveQueue> queue;  // A world of one has nothing to exchange.
  std::unique_ptr<NcclReducer> nccl;
  bool uses_nccl = false;
};

Team::Team(const World& world, const CoreShare& cores, std::chrono::milliseconds patience)
    : impl_(std::make_unique<Impl>()) {
  impl_->world = world;
  if (world.size == 1) return;
  impl_->queue.emplace(ConnectOverMpi(world, cores.oversubscribed), world, patience);
}

Team::~Team() = default;

const World& Team::world() const { return impl_->world; }

std::string_view Team::UseReduceMethod(ReduceMethod method, bool on_gpu) {
  const bool asked = method == ReduceMethod::kNccl;
  if (asked && !on_gpu) {
    throw Error("--reduce=nccl", "NCCL adds gradients on GPUs, but this job computes on the CPU",
                "train with --gpu, or leave --reduce out");
  }
  bool nccl = asked || (on_gpu && method == ReduceMethod::kAuto);
  if (impl_->queue) {
    if (nccl && !impl_->nccl) impl_->nccl = NcclReducer::Connect(*this, *impl_->queue, asked);
    nccl = nccl && impl_->nccl;
    if (!nccl) impl_->queue->UseReduceMethod(method);
  }
  impl_->uses_nccl = nccl;
  return nccl ? "nccl" : ReducerName(method, world());
}

Exchange& Team::exchange() { return *impl_; }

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

// Each rank fills in its own part of an array that is otherwise as low as can be, so that the
// maximum over ranks holds all parts.
std::vector<std::string> Team::AllGather(const std::string& text) {
  if (!impl_->queue) return {text};
  const auto merge = [this](std::vector<int64_t>& values) {
    impl_->queue->Run(Round::kGather, values.size(),
                      [&](Communicator& communicator) { communicator.AllMax(values); });
  };
  std::vector<int64_t> lengths(size());
  lengths[rank()] = std::ssize(text);
  merge(lengths);

  std::vector<int64_t> starts = {0};
  for (const int64_t length : lengths) {
    starts.push_back(starts.back() + CeilDiv(length, sizeof(int64_t)));
  }
  std::vector<int64_t> words(starts.back(), std::numeric_limits<int64_t>::min());
  const auto part = [&](int of) { return reinterpret_cast<char*>(words.data() + starts[of]); };
  text.copy(part(rank()), text.size());
  merge(words);

  std::vector<std::string> texts(size());
  for (int peer = 0; peer < size(); ++peer) texts[peer].assign(part(peer), lengths[peer]);
  return texts;
}

Team::Verdict Team::AgreeOnFailure(bool failed_here) {
  if (impl_->queue) return impl_->queue->AgreeOnFailure(failed_here);
  return {.report = failed_here, .everywhere = failed_here};
}

}  // namespace doppio
