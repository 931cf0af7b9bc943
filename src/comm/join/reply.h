#pragma once

#include <functional>
#include <string>
#include <vector>

// Rank 0's replies to what all ranks have told it. Each carries a text or an Error.
namespace doppio {

// Returns a reply for each of `ranks`: what `decide` returns, or the Error that it throws.
std::vector<std::string> MakeReplies(int ranks,
                                     const std::function<std::vector<std::string>()>& decide);
// Returns the text, or throws the Error.
std::string OpenReply(const std::string& reply);

}  // namespace doppio
