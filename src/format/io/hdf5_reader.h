#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "format/io/file_kind.h"
#include "format/io/hdf5_handle.h"
#include "format/io/input_file.h"
#include "format/io/stored_blob.h"

namespace doppio {

// Reads an HDF5 snapshot. Names are paths such as "a/b/c". Every method throws Error. Use from one
// thread at a time.
class Hdf5Reader {
 public:
  struct Entry {
    std::string name;  // Relative to the group that was listed.
    bool is_group = false;
  };

  // `kind` is kWeights or kSolverState, and a file of another kind is refused. `file` is
  // not changed, and must outlive the reader.
  Hdf5Reader(InputFile& file, FileKind kind);
  Hdf5Reader(const Hdf5Reader&) = delete;
  Hdf5Reader& operator=(const Hdf5Reader&) = delete;

  // Requires: the groups above `name` exist.
  bool Has(const std::string& name) const;
  int64_t CountMembers(const std::string& group) const;
  // Lists everything below `group`, each group before its members.
  std::vector<Entry> ListRecursively(const std::string& group) const;

  // Reads a dataset of numbers of any type as floats.
  StoredBlob ReadBlob(const std::string& name) const;
  // T is int32_t, int64_t or uint64_t.
  template <typename T>
  T ReadInteger(const std::string& name) const;
  std::string ReadString(const std::string& name) const;

  // Unless `holds`, throws an Error that calls the object `name` missing or damaged.
  void Require(bool holds, const std::string& name) const;

 private:
  FileKind FindKind() const;
  Hdf5Handle OpenDataset(const std::string& name) const;
  Shape ShapeOf(const Hdf5Handle& dataset, const std::string& name) const;

  const InputFile& input_;
  Hdf5Handle file_;
};

}  // namespace doppio
