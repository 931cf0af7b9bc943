#pragma once

#include <zmq.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// Owners for the objects of ZeroMQ's C interface. Calls throw SocketError.
namespace doppio {

// One part of a message that has arrived.
class ZeroMqFrame {
 public:
  ZeroMqFrame() { zmq_msg_init(&frame_); }
  ZeroMqFrame(ZeroMqFrame&& other) noexcept : ZeroMqFrame() {
    zmq_msg_move(&frame_, &other.frame_);
  }
  ZeroMqFrame& operator=(ZeroMqFrame&&) = delete;
  ~ZeroMqFrame() { zmq_msg_close(&frame_); }

  std::string_view bytes() const {
    return {static_cast<const char*>(zmq_msg_data(&frame_)), zmq_msg_size(&frame_)};
  }

 private:
  friend class ZeroMqSocket;
  mutable zmq_msg_t frame_{};
};

// ZeroMQ's threads, which move the bytes of all its sockets. Those must be destroyed first.
class ZeroMqContext {
 public:
  ZeroMqContext();

 private:
  friend class ZeroMqSocket;
  std::unique_ptr<void, std::function<void(void*)>> context_;
};

// Use from one thread at a time. Destroying it drops what it has not sent yet.
class ZeroMqSocket {
 public:
  // `type` is a constant such as ZMQ_ROUTER.
  ZeroMqSocket(const ZeroMqContext& context, int type);

  // For zmq_poll.
  void* handle() const { return socket_.get(); }

  // Each option has one of these types; see zmq_setsockopt(3).
  void Set(int option, int value);
  void Set(int option, int64_t value);
  void Set(int option, std::string_view value);

  void Bind(const std::string& address);
  void Connect(const std::string& address);

  // Queues a copy of a message of those frames. Returns false, having queued nothing, if there is
  // no room within ZMQ_SNDTIMEO, or at once with the flag ZMQ_DONTWAIT.
  bool Send(std::span<const std::string_view> frames, int flags = 0);
  // Returns the frames of the next message. There are none if no message comes within
  // ZMQ_RCVTIMEO, or at once with the flag ZMQ_DONTWAIT.
  std::vector<ZeroMqFrame> Receive(int flags = 0);

 private:
  std::unique_ptr<void, int (*)(void*)> socket_;
};

}  // namespace doppio
