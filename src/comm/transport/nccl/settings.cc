#include "comm/transport/nccl/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <string>

namespace doppio {
namespace {

std::string UserFile() {
  if (const char* path = std::getenv("NCCL_CONF_FILE"); path != nullptr && *path != '\0') {
    return path;
  }
  const passwd* user = getpwuid(getuid());  // As NCCL does; it ignores HOME.
  return user != nullptr ? std::string(user->pw_dir) + "/.nccl.conf" : "";
}

bool FileSets(const std::string& path, const std::string& name) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(name + "=")) return true;
  }
  return false;
}

}  // namespace

void SetNcclDefault(const char* name, const char* value) {
  // The environment outranks the files, so a default there would hide their setting.
  if (FileSets(UserFile(), name) || FileSets("/etc/nccl.conf", name)) return;
  setenv(name, value, /*replace=*/0);
}

}  // namespace doppio
