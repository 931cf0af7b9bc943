#include "format/io/input_file.h"

#include <fmt/core.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <system_error>

#include "format/io/file_kind.h"
#include "format/io/input_path.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};

std::string FixFor(const std::string& path, int code) {
  if (code == EISDIR) return "name a file, not a folder";
  if (code == EACCES) return "give this user permission to read it";
  if (path.find('\\') != std::string::npos) return "write the path with forward slashes";
  if (path.starts_with('~')) return "check the user's name, or write the home folder in full";
  if (path.starts_with('/')) return "check the path";
  return "check the path; " + WhereRelativePathsStart();
}

Error ReadFault(const std::string& path, const std::string& where, int code) {
  return {where, fmt::format("cannot read \"{}\": {}", path, std::generic_category().message(code)),
          FixFor(path, code)};
}

// Makes room for `bytes` of a file whose start has been read.
void Reserve(InputFile& file, size_t bytes) {
  if (bytes > kMaxProtobufBytes && !IsHdf5(file.content)) {
    throw Error(
        file.path,
        fmt::format("the file is over 2 GB ({} bytes or more), which only HDF5 files may be",
                    bytes),
        "check the path; save weights of this size with snapshot_format: HDF5");
  }
  if (bytes > file.content.capacity()) file.content.reserve(bytes);
}

}  // namespace

Error InputFile::Fault(std::string_view cause, std::string_view fix) const {
  return {path, fmt::format("{} (the file has {} bytes)", cause, content.size()), fix};
}

void RequireTextFits(const std::string& path, size_t bytes, size_t max_bytes) {
  if (bytes <= max_bytes) return;
  throw Error(path,
              fmt::format("the text has {} bytes or more, and the limit is {}", bytes, max_bytes),
              "check the path; the values of blobs belong in a .caffemodel");
}

InputFile ReadInputFile(const std::string& given, const std::string& where, size_t max_text_bytes) {
  const std::string path = FindInput(given);
  const std::unique_ptr<std::FILE, CloseFile> stream(std::fopen(path.c_str(), "rbe"));
  if (!stream) throw ReadFault(path, where, errno);
  std::error_code size_unknown;
  const size_t size = fs::file_size(path, size_unknown);

  InputFile file{.path = path};
  std::array<char, 1 << 16> chunk{};
  while (const size_t count = std::fread(chunk.data(), 1, chunk.size(), stream.get())) {
    file.content.append(chunk.data(), count);
    const size_t bytes = size_unknown ? file.content.size() : size;
    if (bytes > max_text_bytes && IsText(file.content))
      RequireTextFits(path, bytes, max_text_bytes);
    Reserve(file, bytes);
  }
  if (std::ferror(stream.get()) != 0) throw ReadFault(path, where, errno);
  return file;
}

}  // namespace doppio
