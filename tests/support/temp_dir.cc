#include "support/temp_dir.h"

#include <glog/logging.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

namespace doppio::test {

TempDir::TempDir() {
  std::string pattern = std::filesystem::temp_directory_path() / "doppio-test-XXXXXX";
  PCHECK(mkdtemp(pattern.data()) != nullptr);
  path_ = pattern;
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TempDir::Write(std::string_view name, std::string_view content) const {
  std::ofstream file(Path(name), std::ios::binary);
  CHECK(file << content << std::flush) << Path(name);
  return Path(name);
}

std::string TempDir::Read(std::string_view name) const {
  const std::ifstream file(Path(name), std::ios::binary);
  CHECK(file) << Path(name);
  std::ostringstream content;
  content << file.rdbuf();
  return content.str();
}

}  // namespace doppio::test
