#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "base/shape.h"
#include "format/io/hdf5_handle.h"

namespace doppio {

// Whether Caffe takes a snapshot of that name for HDF5.
inline bool HasHdf5Suffix(const std::string& path) { return path.ends_with(".h5"); }

// Builds an HDF5 file in memory. Equal calls give equal bytes. Names are paths such as "a/b/c",
// whose groups are made as needed. Every method throws Error. Use from one thread at a time.
class Hdf5Writer {
 public:
  // Starts the file for `path`. The buffer is never reallocated if the file stays within
  // `expected_bytes`.
  explicit Hdf5Writer(std::string path, int64_t expected_bytes = 0);
  Hdf5Writer(const Hdf5Writer&) = delete;
  Hdf5Writer& operator=(const Hdf5Writer&) = delete;

  void AddGroup(const std::string& name);
  void AddFloats(const std::string& name, const Shape& shape, std::span<const float> values);
  // An integer is an array of one, as Caffe stores it.
  void AddInteger(const std::string& name, int32_t value);
  void AddInteger(const std::string& name, int64_t value);
  void AddInteger(const std::string& name, uint64_t value);
  void AddString(const std::string& name, const std::string& value);

  // Finish returns the file's content, and Save writes it atomically. Nothing can be added after
  // either.
  std::string Finish();
  void Save();

 private:
  void AddDataset(const std::string& name, hid_t type, const Shape& shape, const void* values);
  void Require(bool succeeded, const std::string& name) const;

  std::string path_;
  std::string image_;
  Hdf5Handle file_;
};

}  // namespace doppio
