#include "format/io/wire_message.h"

#include <glog/logging.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <algorithm>
#include <bit>
#include <iterator>
#include <utility>

#include "caffe.pb.h"
#include "format/io/protobuf_versions.h"
#include "format/io/wire_format.h"

namespace doppio {
namespace {

static_assert(std::endian::native == std::endian::little, "floats are written as they lie");

constexpr int64_t kFloatBytes = sizeof(float);
// A read is small, so that its floats stay in the cache until they are written.
constexpr int64_t kFloatsPerRead = 1 << 16;

// What comes before the `length` bytes of a field.
std::string FieldHeader(int field, int64_t length) {
  std::string header;
  {
    google::protobuf::io::StringOutputStream stream(&header);
    google::protobuf::io::CodedOutputStream out(&stream);
    out.WriteTag(WireTag(field, WireType::kLengthDelimited));
    out.WriteVarint64(length);
  }
  return header;
}

// How many bytes of a serialized message belong to fields with lower numbers than `field`.
int BytesBefore(const std::string& message, int field) {
  google::protobuf::io::CodedInputStream in(reinterpret_cast<const uint8_t*>(message.data()),
                                            static_cast<int>(message.size()));
  while (true) {
    const int position = in.CurrentPosition();
    const uint32_t tag = in.ReadTag();
    if (tag == 0 || FieldOfTag(tag) >= field) return position;
    const bool skipped = SkipValue(in, tag);
    CHECK(skipped);
  }
}

}  // namespace

WireMessage::WireMessage(const BlobSource& blob) {
  AppendFloats(caffe::BlobProto::kDataFieldNumber, blob.data, blob.shape.Count());
  if (blob.diff) AppendFloats(caffe::BlobProto::kDiffFieldNumber, blob.diff, blob.shape.Count());
  caffe::BlobProto rest;
  rest.mutable_shape()->mutable_dim()->Add(blob.shape.dims().begin(), blob.shape.dims().end());
  AppendBytes(rest.SerializeAsString());
}

WireMessage::WireMessage(const google::protobuf::MessageLite& message, int field,
                         std::vector<WireMessage> entries) {
  const ProtobufSilencer silencer;  // Names need not be UTF-8.
  const std::string others = message.SerializePartialAsString();
  const int before = BytesBefore(others, field);
  AppendBytes(others.substr(0, before));
  for (WireMessage& entry : entries) AppendField(field, std::move(entry));
  AppendBytes(others.substr(before));
}

void WireMessage::AppendBytes(std::string bytes) {
  bytes_ += std::ssize(bytes);
  pieces_.push_back({.bytes = std::move(bytes)});
}

void WireMessage::AppendField(int field, WireMessage value) {
  AppendBytes(FieldHeader(field, value.bytes_));
  bytes_ += value.bytes_;
  std::ranges::move(value.pieces_, std::back_inserter(pieces_));
}

void WireMessage::AppendFloats(int field, const BlobSource::Reader& read, int64_t count) {
  if (count == 0) return;
  pieces_.push_back({FieldHeader(field, count * kFloatBytes), read, count});
  bytes_ += std::ssize(pieces_.back().bytes) + count * kFloatBytes;
}

void WireMessage::WriteTo(SealWriter& file) const {
  std::string waiting;  // Small parts are gathered, since each write is a system call.
  for (const auto& [bytes, read, floats] : pieces_) {
    waiting += bytes;
    for (int64_t begin = 0; begin < floats; begin += kFloatsPerRead) {
      const std::vector<float> values = read(begin, std::min(kFloatsPerRead, floats - begin));
      waiting.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
      if (std::ssize(waiting) < kFloatsPerRead * kFloatBytes) continue;
      file.Append(waiting);
      waiting.clear();
    }
  }
  file.Append(waiting);
}

}  // namespace doppio
