#pragma once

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

// Reads a file or a pipe. `where` is the setting that gave the path, or empty. Only HDF5 files may
// exceed 2 GB, the limit of protobuf. Throws Error.
InputFile ReadInputFile(const std::string& path, const std::string& where = "");

}  // namespace doppio
