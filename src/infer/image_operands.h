#pragma once

#include <string>
#include <vector>

#include "base/problems.h"

namespace doppio {

// Returns `operands` with each folder replaced by the images at any depth in it, in bytewise order.
// Their names tell which files are images. A folder that gives none is added to `problems`.
std::vector<std::string> ExpandImageFolders(const std::vector<std::string>& operands,
                                            Problems& problems);

}  // namespace doppio
