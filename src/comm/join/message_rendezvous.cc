// The rendezvous of ranks that MPI has already connected.
#include <fmt/core.h>

#include "base/error.h"
#include "comm/join/rendezvous.h"
#include "comm/transport/gather_scatter.h"
#include "comm/transport/socket.h"
#include "world/wording.h"

namespace doppio {
namespace {

class MessageRendezvous final : public Rendezvous {
 public:
  MessageRendezvous(RendezvousOptions options, std::shared_ptr<Communicator> communicator)
      : options_(std::move(options)), communicator_(std::move(communicator)) {}

  std::vector<std::string> Gather(const std::string& text) override {
    LimitWaits(options_.timeout);
    return GatherTexts(*communicator_, text);
  }

  std::string Scatter(const std::vector<std::string>& texts) override {
    if (communicator_->has_pending_transfers()) return texts[0];
    LimitWaits(options_.reply_timeout());
    return ScatterTexts(*communicator_, texts);
  }

 private:
  void LimitWaits(std::chrono::milliseconds limit) {
    communicator_->wait_policy().InterruptWith([this, deadline = After(limit)](int awaited) {
      if (MillisecondsUntil(deadline) > 0) return;
      const World& world = options_.world;
      throw Error("",
                  fmt::format("rank {} on {} did not reach rank {} over MPI within {}", world.rank,
                              world.host, awaited, InSeconds(options_.timeout)),
                  "name the network between the hosts with --interface, and see that no firewall "
                  "blocks it");
    });
  }

  RendezvousOptions options_;
  std::shared_ptr<Communicator> communicator_;
};

}  // namespace

std::unique_ptr<Rendezvous> MeetByMessages(const RendezvousOptions& options,
                                           std::shared_ptr<Communicator> communicator) {
  return std::make_unique<MessageRendezvous>(options, std::move(communicator));
}

}  // namespace doppio
