#include "format/io/blob_source.h"

namespace doppio {
namespace {

BlobSource::Reader ReaderOf(const std::vector<float>& values) {
  return [&values](int64_t begin, int64_t count) {
    return std::vector(values.begin() + begin, values.begin() + begin + count);
  };
}

}  // namespace

BlobSource BlobSource::Of(const StoredBlob& blob) {
  return {blob.shape, ReaderOf(blob.data), blob.diff.empty() ? nullptr : ReaderOf(blob.diff)};
}

int64_t BlobSource::BytesInHdf5() const {
  // The overhead of a dataset, with its share of the groups.
  constexpr int64_t kStructureBytes = 2048;
  return (diff ? 2 : 1) * (kStructureBytes + shape.Count() * static_cast<int64_t>(sizeof(float)));
}

}  // namespace doppio
