#include "comm/join/reply.h"

#include <glog/logging.h>

#include "base/error.h"
#include "comm/control.h"

namespace doppio {

std::vector<std::string> MakeReplies(int ranks,
                                     const std::function<std::vector<std::string>()>& decide) {
  control::Reply reply;
  try {
    std::vector<std::string> replies = decide();
    CHECK_EQ(std::ssize(replies), ranks);
    for (std::string& text : replies) {
      reply.set_body(text);
      text = reply.SerializeAsString();
    }
    return replies;
  } catch (const Error& error) {
    *reply.mutable_error() = ToMessage(error);
    return std::vector(ranks, reply.SerializeAsString());
  }
}

std::string OpenReply(const std::string& reply) {
  const auto message = ParseControl<control::Reply>(reply);
  if (message.has_error()) throw FromMessage(message.error());
  return message.body();
}

}  // namespace doppio
