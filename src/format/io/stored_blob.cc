#include "format/io/stored_blob.h"

#include <algorithm>
#include <ranges>

#include "caffe.pb.h"
#include "format/io/atomic_file.h"
#include "format/io/binary_proto.h"

namespace doppio {

bool StoredBlob::Fits(const Shape& target) const {
  if (loose_shape) {
    const auto longer = std::views::filter([](int64_t extent) { return extent != 1; });
    return std::ranges::equal(shape.dims() | longer, target.dims() | longer);
  }
  if (!legacy_shape || target.rank() >= 4) return shape == target;
  return shape == Shape(std::vector<int64_t>(4 - target.rank(), 1)).Append(target);
}

StoredBlob ReadBlobFile(const std::string& path) {
  const InputFile file = ReadInputFile(path);
  caffe::BlobProto proto;
  ParseBinaryProto(file, FileKind::kBlob, proto);
  return BlobFromProto(proto, file, "the blob");
}

void WriteBlobFile(const std::string& path, const StoredBlob& blob) {
  std::string content;
  AppendBinaryProto(BlobToProto(blob, path), path, content);
  WriteFileAtomically(path, content);
}

}  // namespace doppio
