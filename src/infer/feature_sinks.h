#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "data/stores/store.h"
#include "format/io/stored_blob.h"

namespace doppio {

// Where one blob's features go. The output is whole or absent. Every method throws Error.
class FeatureSink {
 public:
  virtual ~FeatureSink() = default;

  // `batch` has a sample in each entry of its first axis.
  virtual void Append(const StoredBlob& batch) = 0;
  // Whoever has several closes all before finishing any, so that a full disk leaves none.
  virtual void Close() = 0;
  virtual void Finish() = 0;
};

// A new store with a float Datum for each sample, or without a backend a .npy file.
std::unique_ptr<FeatureSink> MakeFeatureSink(const std::string& path,
                                             std::optional<Backend> backend, const Shape& sample);

}  // namespace doppio
