#include "world/host_list.h"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <optional>

#include "base/error.h"
#include "base/text.h"
#include "world/environment.h"
#include "world/text_file.h"

namespace doppio {
namespace {

using Names = std::vector<std::string>;

// More than any cluster has. A slip such as n[1-1000000000] must not fill the memory.
constexpr size_t kMaxHosts = size_t{1} << 20;

bool IsAddress(int family, std::string_view text) {
  in6_addr address{};
  return inet_pton(family, std::string(text).c_str(), &address) == 1;
}

class Expander {
 public:
  Expander(std::string_view list, std::string_view where) : list_(list), where_(where) {}

  Names Expand() const {
    Names all;
    for (std::string_view rest = list_; !rest.empty();) {
      const Names names = TakeEntry(rest);
      RequireFew(all.size() + names.size());
      if (!names[0].empty()) all.insert(all.end(), names.begin(), names.end());
    }
    if (all.empty()) throw Fault("it has no name");
    return all;
  }

 private:
  Error Fault(std::string_view cause) const {
    return {where_, fmt::format("\"{}\" is not a list of names: {}", list_, cause),
            "write names and ranges, as in a,b or gpu[01-16,20]"};
  }

  void RequireFew(size_t count) const {
    if (count > kMaxHosts) throw Fault(fmt::format("it has more than {} of them", kMaxHosts));
  }

  // Takes all up to the next comma outside brackets, and that comma.
  Names TakeEntry(std::string_view& rest) const {
    Names names = {""};
    while (true) {
      const size_t stop = std::min(rest.find_first_of(",[]"), rest.size());
      for (std::string& name : names) name += rest.substr(0, stop);
      const char mark = stop < rest.size() ? rest[stop] : ',';
      rest.remove_prefix(std::min(stop + 1, rest.size()));
      if (mark == ',') return names;
      const size_t close = rest.find(']');
      if (mark == ']' || close == std::string_view::npos) throw Fault("its brackets do not pair");
      names = Product(names, Numbers(rest.substr(0, close)));
      rest.remove_prefix(close + 1);
    }
  }

  Names Product(const Names& heads, const Names& tails) const {
    RequireFew(heads.size() * tails.size());
    Names names;
    for (const std::string& head : heads) {
      for (const std::string& tail : tails) names.push_back(head + tail);
    }
    return names;
  }

  // The numbers of a range are as wide as its first, so 08-10 gives 08, 09 and 10.
  Names Numbers(std::string_view ranges) const {
    Names numbers;
    for (const std::string& range : Split(ranges, ',')) {
      const size_t dash = std::min(range.find('-'), range.size());
      const std::optional<int> low = ParseInt(range.substr(0, dash));
      const std::optional<int> high = dash < range.size() ? ParseInt(range.substr(dash + 1)) : low;
      if (!low || !high || *low > *high) {
        throw Fault(fmt::format("\"{}\" is neither a number nor a rising range", range));
      }
      RequireFew(numbers.size() + (*high - *low) + 1);
      for (int64_t n = *low; n <= *high; ++n) numbers.push_back(fmt::format("{:0{}}", n, dash));
    }
    if (numbers.empty()) throw Fault("its brackets are empty");
    return numbers;
  }

  std::string_view list_;
  std::string_view where_;
};

}  // namespace

std::vector<std::string> ExpandHostList(std::string_view list, std::string_view where) {
  return Expander(list, where).Expand();
}

bool IsHostOrAddress(std::string_view text) {
  if (IsAddress(AF_INET6, text.substr(0, text.find('%')))) return true;
  const auto is_letter = [](unsigned char c) { return std::isalnum(c) != 0; };
  const auto is_allowed = [&](char c) { return is_letter(c) || c == '.' || c == '-' || c == '_'; };
  return !text.empty() && is_letter(text[0]) && std::ranges::all_of(text, is_allowed);
}

bool IsLoopback(std::string_view address) {
  return address == "localhost" || address == "::1" ||
         (address.starts_with("127.") && IsAddress(AF_INET, address));
}

std::string ShortHostName(std::string_view name) {
  return LowerCase(IsAddress(AF_INET, name) ? name : name.substr(0, name.find('.')));
}

}  // namespace doppio
