#pragma once

#include <cstdint>
#include <string>

namespace doppio {

// Returns `count` bytes of a plain file from `offset` on, or "" unless all of them can be read. A
// negative `offset` counts from the end.
std::string PeekAt(const std::string& path, int64_t offset, int64_t count);

}  // namespace doppio
