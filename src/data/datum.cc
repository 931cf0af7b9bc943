#include "data/datum.h"

#include <google/protobuf/io/coded_stream.h>

#include <limits>

#include "caffe.pb.h"

namespace doppio {
namespace {

using caffe::Datum;
using google::protobuf::io::CodedInputStream;

// A field's tag is its number, then three bits of wire type.
constexpr uint32_t kVarint = 0;
constexpr uint32_t kFixed64 = 1;
constexpr uint32_t kBytes = 2;
constexpr uint32_t kFixed32 = 5;

bool ReadVarintField(CodedInputStream& input, uint32_t field, DatumView& datum) {
  uint64_t bits = 0;
  if (!input.ReadVarint64(&bits)) return false;
  const auto value = static_cast<int32_t>(bits);
  if (field == Datum::kChannelsFieldNumber) datum.channels = value;
  if (field == Datum::kHeightFieldNumber) datum.height = value;
  if (field == Datum::kWidthFieldNumber) datum.width = value;
  if (field == Datum::kLabelFieldNumber) datum.label = value;
  if (field == Datum::kEncodedFieldNumber) datum.encoded = bits != 0;
  return true;
}

// Fields that we do not know are skipped, as forks of Caffe add their own.
bool ReadField(CodedInputStream& input, std::span<const uint8_t> message, DatumView& datum) {
  const uint32_t tag = input.ReadTag();
  const uint32_t field = tag >> 3;
  if (field == 0) return false;
  if (field == Datum::kFloatDataFieldNumber) datum.has_float_data = true;
  switch (tag & 7) {
    case kVarint:
      return ReadVarintField(input, field, datum);
    case kFixed32:
      return input.Skip(4);
    case kFixed64:
      return input.Skip(8);
    case kBytes: {
      int size = 0;
      if (!input.ReadVarintSizeAsInt(&size) || !input.Skip(size)) return false;
      if (field == Datum::kDataFieldNumber) {
        datum.data = message.first(input.CurrentPosition()).last(size);
      }
      return true;
    }
    default:
      return false;
  }
}

}  // namespace

std::optional<DatumView> ParseDatum(std::string_view bytes) {
  if (bytes.size() > std::numeric_limits<int>::max()) return std::nullopt;
  const std::span message(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  const int size = static_cast<int>(message.size());
  CodedInputStream input(message.data(), size);
  DatumView datum;
  while (input.CurrentPosition() < size) {
    if (!ReadField(input, message, datum)) return std::nullopt;
  }
  return datum;
}

std::string SerializeDatum(const Shape& shape, std::span<const uint8_t> pixels, int label) {
  Datum datum;
  datum.set_channels(static_cast<int32_t>(shape[0]));
  datum.set_height(static_cast<int32_t>(shape[1]));
  datum.set_width(static_cast<int32_t>(shape[2]));
  datum.set_data(pixels.data(), pixels.size());
  datum.set_label(label);
  return datum.SerializeAsString();
}

}  // namespace doppio
