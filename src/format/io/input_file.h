#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/error.h"

namespace doppio {

// The whole content of a file that the user named.
struct InputFile {
  std::string path;
  std::string content;

  // An error that names the file and its size, by which a broken download is recognised.
  Error Fault(std::string_view cause, std::string_view fix) const;
};

// Reads a file or a pipe, which FindInput finds. `where` is the setting that gave the path, or
// empty. Only HDF5 files may exceed 2 GB, the limit of protobuf, and text may not exceed
// `max_text_bytes`. Throws Error.
InputFile ReadInputFile(const std::string& given, const std::string& where = "",
                        size_t max_text_bytes = std::string::npos);

// Throws Error if the text at `path`, which has `bytes` or more, is past the limit.
void RequireTextFits(const std::string& path, size_t bytes, size_t max_bytes);

}  // namespace doppio
