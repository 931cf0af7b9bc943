#pragma once

#include <string>
#include <vector>

#include "base/shape.h"

namespace doppio {

// A blob as files hold it: row-major floats.
struct StoredBlob {
  Shape shape;
  std::vector<float> data;  // shape.Count() values.
  std::vector<float> diff;  // As long as `data`, or empty. It is written to files, but never read.
  bool legacy_shape = false;  // The file gave num, channels, height and width.
  bool loose_shape = false;   // Axes of length 1 may differ, as they do between frameworks.

  // Whether it may be loaded into a blob of shape `target`, by Caffe's rule.
  bool Fits(const Shape& target) const;
};

// These read and write a file that holds one BlobProto, such as a mean image. Both throw Error.
StoredBlob ReadBlobFile(const std::string& path);
void WriteBlobFile(const std::string& path, const StoredBlob& blob);

}  // namespace doppio
