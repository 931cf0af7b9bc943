#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/shape.h"

namespace doppio {

// Datasets of one HDF5 file that have equally many rows, read from the disk a few rows at a time.
// It takes no lock on the file. Errors have no place; their cause names the file.
// Use from one thread at a time; other threads may use HDF5 meanwhile.
class Hdf5Table {
 public:
  static bool IsHdf5File(const std::string& path);
  // Returns the sorted names at the top level of a file, with a slash after each group's name. The
  // list is empty if the file is not HDF5.
  static std::vector<std::string> TopLevelNames(const std::string& path);

  // Keeps up to `cache_bytes` of the chunks of chunked datasets. Throws Error.
  Hdf5Table(std::string path, const std::vector<std::string>& datasets, int64_t cache_bytes);
  Hdf5Table(const Hdf5Table&) = delete;
  Hdf5Table& operator=(const Hdf5Table&) = delete;
  ~Hdf5Table();

  int64_t rows() const { return rows_; }
  // For each dataset, its axes after the first.
  const std::vector<Shape>& row_shapes() const { return row_shapes_; }

  // Reads `count` rows of a dataset into `values`, converting numbers of any type. Throws Error.
  void Read(int dataset, int64_t first_row, int64_t count, float* values) const;

 private:
  struct Handles;

  std::string path_;
  std::vector<std::string> names_;
  int64_t rows_ = 0;
  std::vector<Shape> row_shapes_;
  std::unique_ptr<Handles> handles_;
};

}  // namespace doppio
