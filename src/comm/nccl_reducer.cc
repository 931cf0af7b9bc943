#include "comm/nccl_reducer.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include "base/error.h"
#include "base/module.h"
#include "base/trace.h"
#include "comm/backoff.h"

namespace doppio {
namespace {

// mpirun ends the other ranks a second after one has died, so finding it gets half a second of
// the default patience.
constexpr int kQuickAnswerDivisor = 20;
// NCCL's first call loads much of CUDA, and a rank cannot answer meanwhile.
constexpr int kStartUpAnswerFactor = 6;

}  // namespace

std::unique_ptr<NcclReducer> NcclReducer::Connect(Team& team, CollectiveQueue& queue,
                                                  bool required) {
  const NcclModule* module = nullptr;
  std::string problem;
  try {
    module = static_cast<const NcclModule*>(LoadModuleSymbol("nccl", kNcclModuleSymbol));
  } catch (const Error& error) {
    problem =
        fmt::format("rank {} on {} has no NCCL: {}", team.rank(), team.world().host, error.cause());
  }
  if (const std::string cause = team.FirstOf(problem); !cause.empty()) {
    if (required) {
      throw Error("--reduce=nccl", cause,
                  "install NCCL 2 where LD_LIBRARY_PATH finds it, or use --reduce=allreduce");
    }
    LOG_IF(WARNING, team.rank() == 0)
        << cause << "; gradients are added in host memory instead, which is slower";
    return nullptr;
  }
  return std::make_unique<NcclReducer>(team, queue, *module);
}

template <typename Body>
void NcclReducer::Guard(Body body) {
  try {
    body();
  } catch (const NcclFailure& failure) {
    // NCCL does not say which peer it lost, and a peer's abort looks like a fault of the network.
    Fail(fmt::format("NCCL failed in {}", failure.what()),
         queue_.FindLostRanks(queue_.patience() / kQuickAnswerDivisor));
  }
}

NcclReducer::NcclReducer(Team& team, CollectiveQueue& queue, const NcclModule& module)
    : queue_(queue), hosts_(team.size(), team.world().host) {
  Guard([&] {
    std::string id = team.rank() == 0 ? module.make_id() : "";
    team.Broadcast(id);
    queue_.Issue([&] {
      communicator_ = &queue_.Adopt(module.join(id, team.rank(), team.size()));
      WaitUntilJoined();
    });
  });
}

void NcclReducer::StartSum(std::span<float> bucket, void* stream) {
  if (bucket.empty()) return;
  const TraceSpan span(Track::kCommunication, "Queue bucket", "floats", std::ssize(bucket));
  Guard([&] {
    queue_.Issue([&] {
      communicator_->StartSum(bucket, stream);
      // A thread of NCCL's does the launch, and may need this core.
      for (Backoff backoff(/*oversubscribed=*/true); !CallHasFinished();) backoff.Pause();
    });
  });
}

void NcclReducer::Poll() {
  Guard([this] { CallHasFinished(); });
}

bool NcclReducer::CallHasFinished() {
  queue_.CheckPeers();
  return communicator_->Poll();
}

// NCCL waits for ever for a rank that died before it joined. All ranks have just met and now do
// nothing but poll, so here a silent rank is not a busy one.
void NcclReducer::WaitUntilJoined() {
  Backoff backoff(/*oversubscribed=*/true);
  for (auto next_check = queue_.patience(); !CallHasFinished(); backoff.Pause()) {
    if (backoff.waited() < next_check) continue;
    const std::vector<int> lost = queue_.FindLostRanks(queue_.patience() * kStartUpAnswerFactor);
    if (!lost.empty()) Fail("NCCL cannot start", lost);
    next_check += queue_.patience();
  }
}

void NcclReducer::Fail(std::string cause, const std::vector<int>& lost) {
  queue_.GiveUp(/*failed_here=*/true);
  if (lost.empty()) {
    throw Error("", cause,
                "run with NCCL_DEBUG=WARN to see more, or avoid NCCL with --reduce=allreduce");
  }
  cause += fmt::format("; rank {} on {} does not answer", lost[0], hosts_[lost[0]]);
  if (lost.size() > 1) cause += fmt::format(", nor do {} more", lost.size() - 1);
  throw Error("", cause,
              "see on that host why the process ended, and resume from the last snapshot");
}

}  // namespace doppio
