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

  // Returns a source that reads from `blob`, which must outlive it.
  static BlobSource Of(const StoredBlob& blob);

  // Returns an upper bound of the bytes that the blob takes in an HDF5 file.
  int64_t BytesInHdf5() const;
};

// What writing one file takes.
struct FileNeed {
  int64_t disk = 0;    // The file's bytes; for HDF5 an upper bound.
  int64_t memory = 0;  // The bytes of memory, beyond a few megabytes of buffers.
};

}  // namespace doppio
