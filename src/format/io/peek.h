#pragma once

#include <cstdint>
#include <string>

namespace doppio {

// `count` bytes of a plain file from `offset` on, which counts from the end if it is negative.
// It is empty unless all of them can be read.
std::string PeekAt(const std::string& path, int64_t offset, int64_t count);

}  // namespace doppio
