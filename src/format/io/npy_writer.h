#pragma once

#include <cstdint>
#include <cstdio>
#include <span>
#include <string>

#include "base/shape.h"
#include "format/io/output_guard.h"

namespace doppio {

// Streams rows of floats into a NumPy .npy file, which is whole or absent: destroying the writer
// before Finish leaves nothing behind. Every method throws Error.
class NpyWriter {
 public:
  // The array's shape is the number of rows, then `row`. Creates the folders above `path`.
  NpyWriter(const std::string& path, Shape row);
  NpyWriter(const NpyWriter&) = delete;
  NpyWriter& operator=(const NpyWriter&) = delete;
  ~NpyWriter();

  // Requires: a whole number of rows.
  void Append(std::span<const float> rows);
  // Syncs the file to disk. Nothing may be appended afterwards.
  void Close();
  // Renames the closed file to its path. It may replace an earlier file that this class wrote.
  void Finish();

 private:
  void Require(bool succeeded) const;

  OutputFile output_;
  std::string target_;  // Where the path leads, so that a symbolic link stays one.
  std::string draft_path_;
  Shape row_;
  int64_t rows_ = 0;
  std::FILE* file_ = nullptr;
};

}  // namespace doppio
