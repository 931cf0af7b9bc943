#include "format/io/peek.h"

#include <filesystem>
#include <fstream>

namespace doppio {

std::string PeekAt(const std::string& path, int64_t offset, int64_t count) {
  std::error_code failure;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(path, failure));
  if (offset < 0) offset += size;
  if (failure || offset < 0 || offset + count > size) return "";
  std::string bytes(count, '\0');
  std::ifstream file(path, std::ios::binary);
  return file.seekg(offset).read(bytes.data(), count) ? bytes : "";
}

}  // namespace doppio
