#pragma once

#include <string>

namespace doppio {

// Replaces a leading "~" or "~USER" with that home folder, as a shell does. Any other path, and one
// that names no user of this host, is returned as it is.
std::string ExpandHome(const std::string& path);

}  // namespace doppio
