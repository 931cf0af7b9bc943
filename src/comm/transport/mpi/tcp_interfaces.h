#pragma once

#include <string>
#include <vector>

namespace doppio {

// Open MPI's btl_tcp_if_include and btl_tcp_if_exclude. It switches its TCP off if both are set,
// even one in a file and the other in a variable, and no variable can unset what a file has set.
struct TcpInterfaces {
  std::string include;
  std::string exclude;

  bool operator==(const TcpInterfaces&) const = default;
};

inline constexpr const char* kDefaultTcpExclusion = "127.0.0.1/8,sppp";

// What to set, given the values `in_effect`, so that Open MPI uses only `wanted` among the host's
// interface `names`; an empty member is left alone. If nobody has chosen an interface, it keeps TCP
// off the bridges that have the same address on every host, where it would hang. Throws Error.
TcpInterfaces ChooseTcpInterfaces(const TcpInterfaces& in_effect, const std::string& wanted,
                                  const std::vector<std::string>& names);

}  // namespace doppio
