#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace doppio {

// The names in a list of Slurm's form, such as "gpu[08-10,15],rack[1-2]-n[0-3]", in its order.
// Throws Error at `where`.
std::vector<std::string> ExpandHostList(std::string_view list, std::string_view where);

// Whether `text` could be a host's name or address. It asks no name server.
bool IsHostOrAddress(std::string_view text);
bool IsLoopback(std::string_view address);

// "gpu1" for "GPU1.example.org", in lower case. An address stays whole.
std::string ShortHostName(std::string_view name);

}  // namespace doppio
