#pragma once

#include <gloo/transport/tcp/context.h>
#include <gloo/transport/unbound_buffer.h>
#include <poll.h>

#include <memory>
#include <vector>

#include "comm/transport/socket.h"
#include "comm/transport/wait_policy.h"

namespace doppio {

// Gloo on its own connects every rank with every other, lets in whoever comes first, and cannot be
// interrupted. This gives it the job's own connections, and waits that listen.
//
// The thread that waits also moves the bytes. Through Gloo's own thread, each message would cost
// several turns on a core that is computing: milliseconds for a sum of a few numbers.
class GlooTransport final : public gloo::transport::tcp::Context {
 public:
  GlooTransport(int own_rank, int ranks, const WaitPolicy& wait_policy);

  void Adopt(int peer, const Socket& socket);
  void DropPairs();

  std::unique_ptr<gloo::transport::UnboundBuffer> createUnboundBuffer(void* data,
                                                                      size_t bytes) override;

 private:
  class AdoptedPair;
  class WatchfulBuffer;

  // Sleeps until a connection is ready, and serves those that are. All count, since a transfer
  // that is not awaited yet may be what holds up a peer.
  void Advance();

  const WaitPolicy& wait_policy_;
  std::vector<AdoptedPair*> adopted_;
  std::vector<pollfd> polls_;
};

}  // namespace doppio
