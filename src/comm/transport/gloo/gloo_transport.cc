#include "comm/transport/gloo/gloo_transport.h"

#include <fcntl.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/tcp/pair.h>
#include <gloo/transport/tcp/unbound_buffer.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <thread>
#include <utility>

#include "base/progress.h"

namespace doppio {
namespace {

namespace tcp = gloo::transport::tcp;

std::shared_ptr<tcp::Device> StartDevice() {
  tcp::attr loopback("127.0.0.1");
  loopback.ai_family = AF_INET;
  return std::static_pointer_cast<tcp::Device>(tcp::CreateDevice(loopback));
}

}  // namespace

class GlooTransport::AdoptedPair final : public tcp::Pair {
 public:
  AdoptedPair(tcp::Context* context, tcp::Device* device, int peer, const Socket& socket)
      : tcp::Pair(context, device, peer, gloo::kNoTimeout) {
    const std::lock_guard lock(m_);
    if (fd_ >= 0) ::close(fd_);  // The base's listener, on the loopback.
    fd_ = fcntl(socket.descriptor(), F_DUPFD_CLOEXEC, 0);
    HideFromGloosThread();
    changeState(CONNECTED);
  }

  // Gloo's thread must have let go before this part of the object has gone.
  ~AdoptedPair() override {
    const std::lock_guard lock(m_);
    if (state_ != CLOSED) changeState(CLOSED);
  }

  // Gloo's thread spins while another holds the lock, and so keeps that one from a shared core.
  void handleEvents(int events) override {
    if (!std::unique_lock(m_, std::try_to_lock)) {
      std::this_thread::sleep_for(std::chrono::microseconds(10));
    }
    tcp::Pair::handleEvents(events);
  }

  // Once it is closed, poll passes over it.
  pollfd Interest() {
    const std::lock_guard lock(m_);
    const int16_t events = tx_.empty() ? POLLIN : POLLIN | POLLOUT;
    return {state_ == CONNECTED ? fd_ : -1, events};
  }

  void Serve(const pollfd& ready) {
    const bool writes = (ready.revents & POLLOUT) != 0;
    const bool reads = (ready.revents & ~POLLOUT) != 0;  // An error, too, shows in reading.
    const std::lock_guard lock(m_);
    tcp::Pair::handleReadWrite((writes ? EPOLLOUT : 0U) | (reads ? EPOLLIN : 0U));
    if (writes && state_ == CONNECTED) HideFromGloosThread();
  }

 protected:
  // Only Gloo's thread comes here, to which the base hands the socket when it is full.
  void handleReadWrite(int events) override {
    if ((events & (EPOLLIN | EPOLLOUT)) != 0) HideFromGloosThread();
  }

 private:
  // It stays registered, as the base expects. A hang-up cannot be masked, so that is told once.
  void HideFromGloosThread() { device_->registerDescriptor(fd_, EPOLLONESHOT, this); }
};

// Destroying one withdraws its memory from the connections.
class GlooTransport::WatchfulBuffer final : public tcp::UnboundBuffer {
 public:
  using tcp::UnboundBuffer::UnboundBuffer;

  bool waitRecv(int* /*rank*/, std::chrono::milliseconds /*timeout*/) override {
    return Await(recvCompletions_);
  }
  bool waitSend(int* /*rank*/, std::chrono::milliseconds /*timeout*/) override {
    return Await(sendCompletions_);
  }

 private:
  // It takes no lock, since completions and errors come about on this thread.
  bool Await(int& completions) {
    while (completions == 0) {
      throwIfException();
      static_cast<GlooTransport&>(*context_).Advance();
    }
    --completions;
    NoteProgress();
    return true;
  }
};

GlooTransport::GlooTransport(int own_rank, int ranks, const WaitPolicy& wait_policy)
    : tcp::Context(StartDevice(), own_rank, ranks), wait_policy_(wait_policy) {}

void GlooTransport::Adopt(int peer, const Socket& socket) {
  auto pair = std::make_unique<AdoptedPair>(this, device_.get(), peer, socket);
  adopted_.push_back(pair.get());
  pairs_[peer] = std::move(pair);
}

void GlooTransport::DropPairs() {
  adopted_.clear();
  pairs_.clear();
}

std::unique_ptr<gloo::transport::UnboundBuffer> GlooTransport::createUnboundBuffer(void* data,
                                                                                   size_t bytes) {
  return std::make_unique<WatchfulBuffer>(shared_from_this(), data, bytes);
}

void GlooTransport::Advance() {
  wait_policy_.Check();
  polls_.clear();
  for (AdoptedPair* pair : adopted_) polls_.push_back(pair->Interest());
  if (poll(polls_.data(), polls_.size(), WaitPolicy::kCheckInterval.count()) <= 0) return;
  for (size_t i = 0; i < polls_.size(); ++i) {
    if (polls_[i].revents != 0) adopted_[i]->Serve(polls_[i]);
  }
}

}  // namespace doppio
