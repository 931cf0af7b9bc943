#pragma once

#include <string>
#include <string_view>

namespace doppio {

// The text of a small file or pipe that describes the cluster, without a byte order mark. `what`
// is what it should be, such as "rank table". Throws Error.
std::string ReadTextFile(const std::string& file, std::string_view what);

// Changes only ASCII letters.
std::string LowerCase(std::string_view text);

}  // namespace doppio
