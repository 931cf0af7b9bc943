#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace doppio {

// The folders under `root` of this process's groups for a controller, such as "cpu", and of all
// above them, whose limits hold too. They may be of version 1 or 2. In a container only some exist.
std::vector<std::filesystem::path> ControlGroups(const std::filesystem::path& root,
                                                 const std::string& controller);

}  // namespace doppio
