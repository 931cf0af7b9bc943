#include "data/convert/gzip_reader.h"

#include <fmt/core.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace doppio {
namespace {

Error ReadFault(const std::string& path, int code) {
  std::error_code ignored;
  const bool packed = std::filesystem::exists(path + ".gz", ignored);
  return {path, "cannot read the file: " + std::generic_category().message(code),
          packed ? fmt::format("did you mean \"{}.gz\"? It need not be unpacked", path)
                 : "check the path; a relative one starts at the working directory"};
}

}  // namespace

GzipReader::GzipReader(std::string path)
    : path_(std::move(path)), file_(gzopen(path_.c_str(), "rb"), gzclose) {
  if (!file_) throw ReadFault(path_, errno);
}

bool GzipReader::Read(std::span<uint8_t> bytes) {
  const size_t count = gzfread(bytes.data(), 1, bytes.size(), file_.get());
  const int code = errno;
  int status = Z_OK;
  gzerror(file_.get(), &status);
  if (status == Z_ERRNO) throw ReadFault(path_, code);
  if (status != Z_OK) {
    throw Error(path_, "the gzip file is cut short or damaged", "download it again");
  }
  return count == bytes.size();
}

void GzipReader::ExpectEnd(std::string_view expected_content, std::string_view fix) {
  std::array<uint8_t, 1> extra{};
  if (Read(extra)) {
    throw Error(path_, fmt::format("the file holds more than {}", expected_content), fix);
  }
}

}  // namespace doppio
