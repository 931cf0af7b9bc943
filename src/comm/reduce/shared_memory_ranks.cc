#include "comm/reduce/shared_memory_ranks.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "comm/reduce/collective_queue.h"

namespace doppio {
namespace {

bool HoldsOnAllRanks(Team& team, bool condition) {
  double exceptions = condition ? 0 : 1;
  team.Sum({&exceptions, 1});
  return exceptions == 0;
}

class SharedMemoryRanks final : public HostRanks {
 public:
  explicit SharedMemoryRanks(Team& team) : team_(team) {}

  int size() const override { return team_.world().host_size; }
  int index() const override { return team_.world().host_rank; }

  std::shared_ptr<Buffer> Allocate(int64_t bytes) override {
    std::shared_ptr<Buffer> common;
    team_.RunTransfers([&](Communicator& /*unused*/) { common = memory().AllocateCommon(bytes); });
    return HoldsOnAllRanks(team_, common != nullptr) ? common : nullptr;
  }

  void Barrier() override {
    team_.queue()->RunWithinHost([this] { memory().Barrier(); });
  }

  void AllGather(std::span<std::byte> all, std::span<const std::byte> own) override {
    if (all.empty()) return;
    if (!gathered_ || gathered_->size() < std::ssize(all)) gathered_ = Allocate(std::ssize(all));
    if (!gathered_) {
      throw Error("", "there is not enough memory for the ranks of a host to share their results",
                  "run fewer ranks on each host");
    }
    team_.queue()->RunWithinHost([&] {
      std::ranges::copy(own, gathered_->data() + (own.data() - all.data()));
      memory().Barrier();
      std::copy_n(gathered_->data(), all.size(), all.begin());
      memory().Barrier();  // Only now may a rank write its next part.
    });
  }

 private:
  SharedMemoryReducer& memory() { return team_.queue()->reducer().shared_memory(); }

  Team& team_;
  std::shared_ptr<Buffer> gathered_;
};

}  // namespace

std::unique_ptr<HostRanks> RanksOfThisHost(Team& team, int fewest) {
  CollectiveQueue* const queue = team.queue();
  if (queue == nullptr) return nullptr;
  const bool suits = queue->reducer().shares_memory() && team.world().host_size >= fewest;
  return HoldsOnAllRanks(team, suits) ? std::make_unique<SharedMemoryRanks>(team) : nullptr;
}

}  // namespace doppio
