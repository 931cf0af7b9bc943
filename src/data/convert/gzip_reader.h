#pragma once

#include <zlib.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace doppio {

// Reads a file from front to back, unpacking it if it is gzipped. Every method throws Error.
class GzipReader {
 public:
  explicit GzipReader(std::string path);

  const std::string& path() const { return path_; }

  // Fills `bytes`. Returns false if the file ends first.
  [[nodiscard]] bool Read(std::span<uint8_t> bytes);
  // Throws Error if the file has more bytes. Call it last: gzip's checksum is only verified at the
  // end.
  void ExpectEnd(std::string_view expected_content, std::string_view fix);

 private:
  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
};

}  // namespace doppio
