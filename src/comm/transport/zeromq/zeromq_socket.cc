#include "comm/transport/zeromq/zeromq_socket.h"

#include <unistd.h>

#include <cerrno>
#include <future>
#include <optional>

#include "comm/transport/quick_wakeup.h"
#include "comm/transport/socket.h"
#include "comm/transport/wait_policy.h"

static_assert(ZMQ_VERSION >= ZMQ_MAKE_VERSION(4, 3, 3),
              "before ZeroMQ 4.3.3, a client without the password could disturb a socket");

namespace doppio {
namespace {

void CheckZeroMq(bool succeeded) {
  if (succeeded) return;
  const int code = zmq_errno();
  throw code < ZMQ_HAUSNUMERO ? SocketError(code) : SocketError(zmq_strerror(code));
}

// Returns false if `call` has timed out. A signal makes it try again. That restarts ZeroMQ's
// time-out, so under a stream of signals a call that `may_wait` gives up by our own clock.
template <typename Call>
bool CompletesInTime(Call call, bool may_wait = false) {
  std::optional<Deadline> deadline;
  while (call() < 0) {
    if (zmq_errno() == EAGAIN) return false;
    CheckZeroMq(zmq_errno() == EINTR);
    if (!deadline) deadline = After(WaitPolicy::kCheckInterval);
    if (may_wait && MillisecondsUntil(*deadline) == 0) return false;
  }
  return true;
}

// In a forked child the context has no threads, and would never end.
std::function<void(void*)> ContextEnder() {
  return [owner = getpid()](void* context) {
    if (getpid() == owner) CompletesInTime([&] { return zmq_ctx_term(context); });
  };
}

}  // namespace

// A context starts its threads with its first socket, and they inherit the scheduling of the thread
// that makes it. So a thread with quick wake-ups makes one.
ZeroMqContext::ZeroMqContext() : context_(zmq_ctx_new(), ContextEnder()) {
  CheckZeroMq(context_ != nullptr);
  std::async(std::launch::async, [this] {
    AskForQuickWakeups();
    const ZeroMqSocket first(*this, ZMQ_PAIR);
  }).get();
}

ZeroMqSocket::ZeroMqSocket(const ZeroMqContext& context, int type)
    : socket_(zmq_socket(context.context_.get(), type), zmq_close) {
  CheckZeroMq(socket_ != nullptr);
  Set(ZMQ_LINGER, 0);
}

// NOLINTBEGIN(readability-make-member-function-const): these change the socket behind the handle.
void ZeroMqSocket::Set(int option, int value) {
  CheckZeroMq(zmq_setsockopt(handle(), option, &value, sizeof value) == 0);
}

void ZeroMqSocket::Set(int option, int64_t value) {
  CheckZeroMq(zmq_setsockopt(handle(), option, &value, sizeof value) == 0);
}

void ZeroMqSocket::Set(int option, std::string_view value) {
  CheckZeroMq(zmq_setsockopt(handle(), option, value.data(), value.size()) == 0);
}

void ZeroMqSocket::Bind(const std::string& address) {
  CheckZeroMq(CompletesInTime([&] { return zmq_bind(handle(), address.c_str()); }));
}

void ZeroMqSocket::Connect(const std::string& address) {
  CheckZeroMq(CompletesInTime([&] { return zmq_connect(handle(), address.c_str()); }));
}

// A message is queued and delivered whole, so only its first frame can time out.
bool ZeroMqSocket::Send(std::span<const std::string_view> frames, int flags) {
  for (const std::string_view& frame : frames) {
    const int more = &frame == &frames.back() ? 0 : ZMQ_SNDMORE;
    const auto send = [&] { return zmq_send(handle(), frame.data(), frame.size(), flags | more); };
    if (!CompletesInTime(send, /*may_wait=*/&frame == frames.data())) return false;
  }
  return true;
}

std::vector<ZeroMqFrame> ZeroMqSocket::Receive(int flags) {
  std::vector<ZeroMqFrame> frames;
  do {
    zmq_msg_t* frame = &frames.emplace_back().frame_;
    const auto receive = [&] { return zmq_msg_recv(frame, handle(), flags); };
    if (!CompletesInTime(receive, /*may_wait=*/frames.size() == 1)) return {};
  } while (zmq_msg_more(&frames.back().frame_) != 0);
  return frames;
}
// NOLINTEND(readability-make-member-function-const)

}  // namespace doppio
