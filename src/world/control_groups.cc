#include "world/control_groups.h"

#include <algorithm>
#include <fstream>

#include "base/text.h"

namespace doppio {

std::vector<std::filesystem::path> ControlGroups(const std::filesystem::path& root,
                                                 const std::string& controller) {
  std::vector<std::filesystem::path> groups;
  std::ifstream file(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(file, id, ':') && std::getline(file, controllers, ':') &&
         std::getline(file, path)) {
    const bool version2 = controllers.empty();
    if (!version2 && std::ranges::count(Split(controllers, ','), controller) == 0) continue;
    groups.push_back(root / "sys/fs/cgroup" / (version2 ? "" : controller));
    for (const std::string& name : Split(path, '/')) groups.push_back(groups.back() / name);
  }
  return groups;
}

}  // namespace doppio
