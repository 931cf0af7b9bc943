#include "comm/join/reply.h"

#include <glog/logging.h>

#include "base/error.h"
#include "comm/transport/pack.h"

namespace doppio {
namespace {

constexpr char kText = 'T';
constexpr char kError = 'E';

}  // namespace

std::vector<std::string> MakeReplies(int ranks,
                                     const std::function<std::vector<std::string>()>& decide) {
  try {
    std::vector<std::string> replies = decide();
    CHECK_EQ(std::ssize(replies), ranks);
    for (std::string& reply : replies) reply.insert(reply.begin(), kText);
    return replies;
  } catch (const Error& error) {
    return std::vector(ranks,
                       kError + Pack(std::vector{error.where(), error.cause(), error.fix()}));
  }
}

std::string OpenReply(const std::string& reply) {
  if (Unpack<char>(reply) == kText) return reply.substr(1);
  const auto parts = Unpack<std::vector<std::string>>(reply.substr(1));
  throw Error(parts.at(0), parts.at(1), parts.at(2));
}

}  // namespace doppio
