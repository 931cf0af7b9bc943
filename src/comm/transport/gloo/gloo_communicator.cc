#include "comm/transport/gloo/gloo_communicator.h"

#include <fmt/core.h>
#include <gloo/allreduce.h>
#include <gloo/common/error.h>
#include <gloo/common/logging.h>
#include <gloo/context.h>

#include <csignal>
#include <vector>

#include "comm/transport/gloo/gloo_transport.h"

namespace doppio {
namespace {

constexpr uint64_t kSlot = 0;

// What Gloo's collectives run on.
class Context final : public gloo::Context {
 public:
  explicit Context(const std::shared_ptr<GlooTransport>& transport)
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

class GlooCommunicator final : public Communicator {
 public:
  GlooCommunicator(int rank, int size, std::map<int, Socket> links) : links_(std::move(links)) {
    Guard([&] {
      transport_ = std::make_shared<GlooTransport>(rank, size, wait_policy());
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
    for (Ticket ticket = 0; ticket < transfers_.size(); ++ticket) WaitFor(ticket);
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

  bool has_pending_transfers() const override { return false; }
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
  std::shared_ptr<GlooTransport> transport_;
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
