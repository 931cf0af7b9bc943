#include "world/text_file.h"

#include <fmt/core.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "base/error.h"

namespace doppio {

std::string ReadTextFile(const std::string& file, std::string_view what) {
  // A table of 100,000 devices has a quarter of this.
  constexpr size_t kMaxBytes = size_t{64} << 20;
  std::ifstream stream(file, std::ios::binary);
  std::string text;
  for (std::array<char, 1 << 14> block{}; stream && text.size() <= kMaxBytes;) {
    stream.read(block.data(), block.size());
    text.append(block.data(), stream.gcount());
  }
  if (text.size() > kMaxBytes) {
    throw Error(file, fmt::format("it has over {} MB, too much for a {}", kMaxBytes >> 20, what),
                "check the path");
  }
  if (!stream.eof()) {
    throw Error(file, fmt::format("cannot read the {}: {}", what, std::strerror(errno)),
                "check the path, which counts from the folder that the rank runs in");
  }
  if (text.find('\0') != std::string::npos) {
    throw Error(file, fmt::format("this {} is UTF-16, or not text at all", what),
                "check the path, and save the file as UTF-8");
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

std::string LowerCase(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

}  // namespace doppio
