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
  // Close syncs the output, and Finish gives it its name. Close all sinks before finishing any, so
  // that a full disk leaves no output.
  virtual void Close() = 0;
  virtual void Finish() = 0;
};

// Returns a sink for a new store with a float Datum for each sample, or for a .npy file if there is
// no `backend`.
std::unique_ptr<FeatureSink> MakeFeatureSink(const std::string& path,
                                             std::optional<Backend> backend, const Shape& sample);

}  // namespace doppio
