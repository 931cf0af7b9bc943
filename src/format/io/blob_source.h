#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "format/io/stored_blob.h"

namespace doppio {

// A blob whose values are fetched as they are written, so that a file needs no copy of them all.
struct BlobSource {
  // Returns `count` values from `begin` on. It may throw Error.
  using Reader = std::function<std::vector<float>(int64_t begin, int64_t count)>;

  Shape shape;
  Reader data;
  Reader diff;  // May be null.

  // `blob` must outlive the result.
  static BlobSource Of(const StoredBlob& blob);

  // An upper bound of what it takes in an HDF5 file.
  int64_t BytesInHdf5() const;
};

// What writing one file takes.
struct FileNeed {
  int64_t disk = 0;    // The file's bytes; for HDF5 an upper bound.
  int64_t memory = 0;  // Beyond a few megabytes of buffers.
};

}  // namespace doppio
