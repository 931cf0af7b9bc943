// Gloo on its own connects every rank with every other, lets in whoever comes first, and cannot be
// interrupted. These subclasses give it the job's own connections, and waits that listen.
#include "comm/gloo/gloo_communicator.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <gloo/allreduce.h>
#include <gloo/common/error.h>
#include <gloo/common/logging.h>
#include <gloo/context.h>
#include <gloo/transport/tcp/context.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/tcp/pair.h>
#include <gloo/transport/tcp/unbound_buffer.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <thread>
#include <vector>

#include "base/progress.h"
#include "comm/quick_wakeup.h"

namespace doppio {
namespace {

namespace tcp = gloo::transport::tcp;

constexpr uint64_t kSlot = 0;

class AdoptedPair final : public tcp::Pair {
 public:
  AdoptedPair(tcp::Context* context, tcp::Device* device, int peer, const Socket& socket)
      : tcp::Pair(context, device, peer, gloo::kNoTimeout) {
    const std::lock_guard lock(m_);
    if (fd_ >= 0) ::close(fd_);  // The base's listener, on the loopback.
    fd_ = fcntl(socket.descriptor(), F_DUPFD_CLOEXEC, 0);
    device->registerDescriptor(fd_, EPOLLIN, this);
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
};

// Destroying one withdraws its memory from Gloo's thread.
class WatchfulBuffer final : public tcp::UnboundBuffer {
 public:
  WatchfulBuffer(const std::shared_ptr<tcp::Context>& context, void* data, size_t bytes,
                 const Waits& waits)
      : tcp::UnboundBuffer(context, data, bytes), waits_(waits) {}

  bool waitRecv(int* /*rank*/, std::chrono::milliseconds /*timeout*/) override {
    return Await(recvCv_, recvCompletions_);
  }
  bool waitSend(int* /*rank*/, std::chrono::milliseconds /*timeout*/) override {
    return Await(sendCv_, sendCompletions_);
  }

 private:
  bool Await(std::condition_variable& changed, int& completions) {
    std::unique_lock lock(m_);
    while (completions == 0) {
      throwIfException();
      waits_.Check();
      changed.wait_for(lock, Waits::kCheckInterval);
    }
    --completions;
    NoteProgress();
    return true;
  }

  const Waits& waits_;
};

class Transport final : public tcp::Context {
 public:
  Transport(const std::shared_ptr<tcp::Device>& device, int own_rank, int ranks, const Waits& waits)
      : tcp::Context(device, own_rank, ranks), waits_(waits) {}

  void Adopt(int peer, const Socket& socket) {
    pairs_[peer] = std::make_unique<AdoptedPair>(this, device_.get(), peer, socket);
  }
  void DropPairs() { pairs_.clear(); }

  std::unique_ptr<gloo::transport::UnboundBuffer> createUnboundBuffer(void* data,
                                                                      size_t bytes) override {
    return std::make_unique<WatchfulBuffer>(shared_from_this(), data, bytes, waits_);
  }

 private:
  const Waits& waits_;
};

// What Gloo's collectives run on.
class Context final : public gloo::Context {
 public:
  explicit Context(const std::shared_ptr<Transport>& transport)
      : gloo::Context(transport->rank, transport->size) {
    transportContext_ = transport;
  }
};

void AddFloats(void* sum, const void* left, const void* right, size_t count) {
  auto* to = static_cast<float*>(sum);
  const auto* a = static_cast<const float*>(left);
  const auto* b = static_cast<const float*>(right);
#pragma omp simd
  for (size_t i = 0; i < count; ++i) to[i] = a[i] + b[i];
}

// Without the place in Gloo's sources, which it puts first in brackets.
std::string CauseOf(const std::exception& error) {
  const std::string text = error.what();
  const size_t end = text.find("] ");
  return text.starts_with('[') && end != std::string::npos ? text.substr(end + 2) : text;
}

// Gloo's thread takes after the one that starts it.
std::shared_ptr<tcp::Device> StartDevice() {
  const auto start = [] {
    AskForQuickWakeups();
    tcp::attr loopback("127.0.0.1");
    loopback.ai_family = AF_INET;
    return std::static_pointer_cast<tcp::Device>(tcp::CreateDevice(loopback));
  };
  return std::async(std::launch::async, start).get();
}

class GlooCommunicator final : public Communicator {
 public:
  GlooCommunicator(int rank, int size, std::map<int, Socket> links) : links_(std::move(links)) {
    Guard([&] {
      transport_ = std::make_shared<Transport>(StartDevice(), rank, size, waits());
      context_ = std::make_shared<Context>(transport_);
      for (const auto& [peer, socket] : links_) transport_->Adopt(peer, socket);
    });
  }

  int rank() const override { return transport_->rank; }
  int size() const override { return transport_->size; }

  Ticket StartSend(std::span<const std::byte> bytes, int to) override {
    return Start({const_cast<std::byte*>(bytes.data()), bytes.size()}, to, /*sends=*/true);
  }

  Ticket StartReceive(std::span<std::byte> bytes, int from) override {
    return Start(bytes, from, /*sends=*/false);
  }

  void WaitFor(Ticket ticket) override {
    Transfer& transfer = transfers_[ticket];
    if (!transfer.buffer) return;
    Guard([&] { transfer.sends ? transfer.buffer->waitSend() : transfer.buffer->waitRecv(); });
    transfer.buffer.reset();
  }

  void WaitForTransfers() override {
    // The last first, so that one wake-up serves for all.
    for (Ticket ticket = transfers_.size(); ticket-- > 0;) WaitFor(ticket);
    transfers_.clear();
  }

  void AllReduce(std::span<float> values) override {
    if (values.empty()) return;
    gloo::AllreduceOptions options(context_);
    options.setAlgorithm(gloo::AllreduceOptions::Algorithm::RING);
    options.setOutput(values.data(), values.size());
    options.setReduceFunction(AddFloats);
    Guard([&] { gloo::allreduce(options); });
  }

  bool has_loose_ends() const override { return false; }
  void Close() override { Stop(); }

 private:
  struct Transfer {
    std::unique_ptr<gloo::transport::UnboundBuffer> buffer;  // Null once it is done.
    bool sends = false;
  };

  Ticket Start(std::span<std::byte> bytes, int peer, bool sends) {
    Transfer& transfer = transfers_.emplace_back(Transfer{nullptr, sends});
    if (bytes.empty()) return transfers_.size() - 1;
    if (!links_.contains(peer)) {
      throw std::logic_error(fmt::format("rank {} has no link to rank {}", rank(), peer));
    }
    Guard([&] {
      transfer.buffer = transport_->createUnboundBuffer(bytes.data(), bytes.size());
      sends ? transfer.buffer->send(peer, kSlot) : transfer.buffer->recv(peer, kSlot);
    });
    return transfers_.size() - 1;
  }

  template <typename Body>
  void Guard(Body body) {
    try {
      try {
        body();
      } catch (...) {
        Stop();
        throw;
      }
    } catch (const gloo::Exception& error) {
      throw NetworkFault(CauseOf(error));
    } catch (const gloo::EnforceNotMet& error) {
      throw NetworkFault(CauseOf(error));
    }
  }

  // The connections stay open, so that peers can still take what has been sent.
  void Stop() {
    if (transport_) transport_->DropPairs();
    transfers_.clear();
  }

  std::map<int, Socket> links_;
  std::shared_ptr<Transport> transport_;
  std::shared_ptr<Context> context_;
  std::vector<Transfer> transfers_;
};

}  // namespace

std::unique_ptr<Communicator> ConnectOverGloo(int rank, int size, std::map<int, Socket> links) {
  // Gloo writes in a way that raises it when a peer has gone.
  std::signal(SIGPIPE, SIG_IGN);
  return std::make_unique<GlooCommunicator>(rank, size, std::move(links));
}

}  // namespace doppio
