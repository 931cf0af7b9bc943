#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "format/io/blob_source.h"
#include "format/io/seal.h"

namespace google::protobuf {
class MessageLite;
}

namespace doppio {

// The wire form of a protobuf message whose blobs stay where they are until it is written.
// Protobuf itself would hold each value twice more: in the message, and in its bytes.
class WireMessage {
 public:
  WireMessage() = default;
  // Encodes `blob` as a caffe.BlobProto.
  explicit WireMessage(const BlobSource& blob);
  // Encodes `message` with `entries` as the values of a field that it leaves empty. Fields keep the
  // order of their numbers, as protobuf writes them.
  WireMessage(const google::protobuf::MessageLite& message, int field,
              std::vector<WireMessage> entries);

  int64_t bytes() const { return bytes_; }

  void AppendBytes(std::string bytes);
  void AppendField(int field, WireMessage value);
  // Appends the encoded message to `file`. Throws Error.
  void WriteTo(SealWriter& file) const;

 private:
  // A part of the encoding: `bytes`, followed by `floats` values that `read` supplies.
  struct Piece {
    std::string bytes;
    BlobSource::Reader read;
    int64_t floats = 0;
  };

  void AppendFloats(int field, const BlobSource::Reader& read, int64_t count);

  std::vector<Piece> pieces_;
  int64_t bytes_ = 0;
};

}  // namespace doppio
