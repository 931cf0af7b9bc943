// The rendezvous of ranks that MPI has already connected.
#include <fmt/core.h>

#include "base/error.h"
#include "comm/join/rendezvous.h"
#include "comm/join/wording.h"
#include "comm/net/socket.h"
#include "comm/texts.h"

namespace doppio {
namespace {

class MessageRendezvous final : public Rendezvous {
 public:
  MessageRendezvous(Meeting meeting, std::shared_ptr<Communicator> communicator)
      : meeting_(std::move(meeting)), communicator_(std::move(communicator)) {}

  std::vector<std::string> Gather(const std::string& text) override {
    LimitWaits(meeting_.timeout);
    return GatherTexts(*communicator_, text);
  }

  std::string Scatter(const std::vector<std::string>& texts) override {
    if (communicator_->has_loose_ends()) return texts[0];
    LimitWaits(meeting_.reply_timeout());
    return ScatterTexts(*communicator_, texts);
  }

 private:
  void LimitWaits(std::chrono::milliseconds limit) {
    communicator_->waits().InterruptWith([this, deadline = After(limit)](int awaited) {
      if (MillisecondsUntil(deadline) > 0) return;
      const World& world = meeting_.world;
      throw Error("",
                  fmt::format("rank {} on {} did not reach rank {} over MPI within {}", world.rank,
                              world.host, awaited, InSeconds(meeting_.timeout)),
                  "name the network between the hosts with --interface, and see that no firewall "
                  "blocks it");
    });
  }

  Meeting meeting_;
  std::shared_ptr<Communicator> communicator_;
};

}  // namespace

std::unique_ptr<Rendezvous> MeetByMessages(const Meeting& meeting,
                                           std::shared_ptr<Communicator> communicator) {
  return std::make_unique<MessageRendezvous>(meeting, std::move(communicator));
}

}  // namespace doppio
