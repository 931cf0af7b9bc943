#include "comm/team.h"

#include <fmt/core.h>

#include <algorithm>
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

  void StartSum(std::span<float> bucket, int64_t /*begin*/, void* stream) override {
    if (!queue) return;
    if (uses_nccl) {
      nccl->StartSum(bucket, stream);
    } else {
      queue->QueueSum(bucket);
    }
  }

  std::shared_ptr<Buffer> AllocateGradients(int64_t bytes) override {
    return std::make_shared<Buffer>(bytes);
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

  std::vector<std::string> AllGather(const std::string& text);
  int rank() const { return world.rank; }
  int size() const { return world.size; }

  World world;
  Attachment attachment;
  std::optional<CollectiveQueue> queue;  // A world of one has nothing to exchange.
  std::unique_ptr<NcclReducer> nccl;
  bool uses_nccl = false;
};

Team::Team(const World& world, const CoreShare& cores, const JoinOptions& options)
    : impl_(std::make_unique<Impl>()) {
  impl_->world = world;
  if (world.size == 1) return;
  impl_->queue.emplace(ConnectOverMpi(world, cores.oversubscribed), world, options.patience);
}

Team::~Team() = default;

const World& Team::world() const { return impl_->world; }

std::string Team::UseReduceMethod(const ReduceOptions& options, bool on_gpu) {
  const ReduceMethod method = options.method;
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
  return std::string(nccl ? "nccl" : ReducerName(method, world()));
}

int Team::hosts() const { return size() / world().local_size; }
const Attachment& Team::attachment() const { return impl_->attachment; }
std::vector<std::string> Team::Describe() const {
  return {fmt::format("{} ranks, started by {}", size(), LauncherName(world().launcher))};
}
void Team::UseCores(const CoreShare& /*cores*/) {}
void Team::SetGradientMatrices(std::vector<GradientMatrix> /*matrices*/) {}
CollectiveQueue* Team::queue() { return impl_->queue ? &*impl_->queue : nullptr; }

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

std::vector<std::string> Team::Gather(const std::string& text) {
  std::vector<std::string> texts = impl_->AllGather(text);
  if (rank() != 0) texts.clear();
  return texts;
}

std::string Team::Consult(const std::string& text, const Decision& decide) {
  return decide(impl_->AllGather(text))[rank()];
}

std::string Team::FirstOf(const std::string& text) {
  return Consult(text, [](const std::vector<std::string>& texts) {
    const auto first = std::ranges::find_if_not(texts, &std::string::empty);
    return std::vector(texts.size(), first == texts.end() ? "" : *first);
  });
}

// Each rank fills in its own part of an array that is otherwise as low as can be, so that the
// maximum over ranks holds all parts.
std::vector<std::string> Team::Impl::AllGather(const std::string& text) {
  if (!queue) return {text};
  const auto merge = [this](std::vector<int64_t>& values) {
    queue->Run(Round::kGather, values.size(),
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
