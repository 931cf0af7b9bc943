#include "format/io/binary_proto.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "caffe.pb.h"
#include "format/io/protobuf_versions.h"
#include "format/io/raw_numbers.h"

namespace doppio {
namespace {

// NVIDIA Caffe writes a blob's memory as it is, in two fields that BVLC's schema lacks.
std::vector<float> RawValues(const caffe::BlobProto& proto) {
  using google::protobuf::UnknownField;
  constexpr int kRawDataType = 10;
  constexpr int kRawData = 12;
  enum RawType : uint64_t { kDouble, kFloat, kHalf };
  uint64_t type = kDouble;
  std::string_view bytes;
  for (int i = 0; i < proto.unknown_fields().field_count(); ++i) {
    const UnknownField& field = proto.unknown_fields().field(i);
    if (field.number() == kRawDataType && field.type() == UnknownField::TYPE_VARINT) {
      type = field.varint();
    } else if (field.number() == kRawData && field.type() == UnknownField::TYPE_LENGTH_DELIMITED) {
      bytes = field.length_delimited();
    }
  }
  if (type == kDouble) return DecodeNumbers<float>(NumberType::kFloat64, bytes);
  if (type == kFloat) return DecodeNumbers<float>(NumberType::kFloat32, bytes);
  return type == kHalf ? DecodeNumbers<float>(NumberType::kFloat16, bytes) : std::vector<float>();
}

}  // namespace

void ParseBinaryProto(const InputFile& file, FileKind kind,
                      google::protobuf::MessageLite& message) {
  const ProtobufSilencer silencer;
  // Parsing alone proves little: it takes the fields of any other message as unknown ones.
  if (BinaryProtoKind(file.content) != kind || !message.ParsePartialFromString(file.content)) {
    throw WrongKind(file, GuessKind(file.content), kind);
  }
}

void AppendBinaryProto(const google::protobuf::MessageLite& message, const std::string& path,
                       std::string& content) {
  const ProtobufSilencer silencer;
  RequireFitsBinaryProto(content.size() + message.ByteSizeLong(), path);
  const bool appended = message.AppendPartialToString(&content);
  CHECK(appended);
}

void RequireFitsBinaryProto(size_t bytes, const std::string& path) {
  if (bytes > kMaxProtobufBytes) {
    throw Error(path, fmt::format("{} bytes are more than a binaryproto file holds (2 GB)", bytes),
                "set snapshot_format: HDF5 in the solver");
  }
}

StoredBlob BlobFromProto(const caffe::BlobProto& proto, const InputFile& file,
                         std::string_view label) {
  StoredBlob blob;
  blob.legacy_shape =
      proto.has_num() || proto.has_channels() || proto.has_height() || proto.has_width();
  const auto& dims = proto.shape().dim();
  blob.shape = blob.legacy_shape
                   ? Shape{proto.num(), proto.channels(), proto.height(), proto.width()}
                   : Shape(std::vector<int64_t>(dims.begin(), dims.end()));
  if (proto.double_data().empty()) {
    blob.data.assign(proto.data().begin(), proto.data().end());
  } else {
    blob.data.assign(proto.double_data().begin(), proto.double_data().end());
  }
  if (blob.data.empty()) blob.data = RawValues(proto);
  const bool is_negative = std::ranges::any_of(blob.shape.dims(), [](int64_t d) { return d < 0; });
  if (is_negative || blob.shape.Count() != std::ssize(blob.data)) {
    throw file.Fault(fmt::format("{} has shape {} but holds {} values", label,
                                 blob.shape.ToString(), blob.data.size()),
                     "the file is cut short or damaged; download, copy or write it again");
  }
  return blob;
}

caffe::BlobProto BlobToProto(const StoredBlob& blob, const std::string& path) {
  CHECK_EQ(blob.shape.Count(), std::ssize(blob.data));
  RequireFitsBinaryProto((blob.data.size() + blob.diff.size()) * sizeof(float), path);
  caffe::BlobProto proto;
  if (blob.legacy_shape) {
    CHECK_EQ(blob.shape.rank(), 4);
    proto.set_num(static_cast<int>(blob.shape[0]));
    proto.set_channels(static_cast<int>(blob.shape[1]));
    proto.set_height(static_cast<int>(blob.shape[2]));
    proto.set_width(static_cast<int>(blob.shape[3]));
  } else {
    proto.mutable_shape()->mutable_dim()->Add(blob.shape.dims().begin(), blob.shape.dims().end());
  }
  proto.mutable_data()->Add(blob.data.begin(), blob.data.end());
  proto.mutable_diff()->Add(blob.diff.begin(), blob.diff.end());
  return proto;
}

}  // namespace doppio
