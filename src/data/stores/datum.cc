#include "data/stores/datum.h"

#include <google/protobuf/io/coded_stream.h>

#include <bit>
#include <cstring>
#include <limits>

#include "caffe.pb.h"

namespace doppio {
namespace {

using caffe::Datum;
using google::protobuf::io::CodedInputStream;

static_assert(std::endian::native == std::endian::little, "floats are copied from the wire");

// A field's tag is its number, then three bits of wire type.
constexpr uint32_t kVarint = 0;
constexpr uint32_t kFixed64 = 1;
constexpr uint32_t kBytes = 2;
constexpr uint32_t kFixed32 = 5;

constexpr uint32_t kChannelOrderField = 1000;

// Caffe does not pack float_data, so each value has this byte before it.
constexpr uint8_t kFloatTag = Datum::kFloatDataFieldNumber << 3 | kFixed32;
constexpr size_t kTaggedFloatBytes = 1 + sizeof(float);

struct WireField {
  uint32_t number = 0;
  uint32_t type = 0;
  uint64_t varint = 0;
  std::span<const uint8_t> bytes;  // The value, unless it is a varint.

  bool HoldsFloats() const {
    return number == Datum::kFloatDataFieldNumber && (type == kFixed32 || type == kBytes);
  }
};

// Takes one field off the front of `rest`.
std::optional<WireField> TakeField(std::span<const uint8_t>& rest) {
  CodedInputStream input(rest.data(), static_cast<int>(rest.size()));
  const uint32_t tag = input.ReadTag();
  WireField field{.number = tag >> 3, .type = tag & 7};
  int size = field.type == kFixed32 ? 4 : field.type == kFixed64 ? 8 : 0;
  const bool known = size > 0 || (field.type == kVarint && input.ReadVarint64(&field.varint)) ||
                     (field.type == kBytes && input.ReadVarintSizeAsInt(&size));
  if (field.number == 0 || !known || !input.Skip(size)) return std::nullopt;
  field.bytes = rest.first(input.CurrentPosition()).last(size);
  rest = rest.subspan(input.CurrentPosition());
  return field;
}

// Takes the unpacked floats off the front of `rest`, far faster than field by field.
std::span<const uint8_t> TakeTaggedFloats(std::span<const uint8_t>& rest) {
  size_t end = 0;
  while (end + kTaggedFloatBytes <= rest.size() && rest[end] == kFloatTag) end += kTaggedFloatBytes;
  const std::span<const uint8_t> run = rest.first(end);
  rest = rest.subspan(end);
  return run;
}

void SetNumber(const WireField& field, DatumView& datum) {
  const auto value = static_cast<int32_t>(field.varint);
  if (field.number == Datum::kChannelsFieldNumber) datum.channels = value;
  if (field.number == Datum::kHeightFieldNumber) datum.height = value;
  if (field.number == Datum::kWidthFieldNumber) datum.width = value;
  if (field.number == Datum::kLabelFieldNumber) {
    datum.label = value;
    datum.has_label = true;
  }
  if (field.number == kChannelOrderField && (value == 1 || value == 2)) {
    datum.channel_order = static_cast<ChannelOrder>(value);
  }
  if (field.number == Datum::kEncodedFieldNumber) datum.encoded = field.varint != 0;
}

Datum ShapedDatum(const Shape& shape, std::optional<int> label) {
  Datum datum;
  datum.set_channels(static_cast<int32_t>(shape[0]));
  datum.set_height(static_cast<int32_t>(shape[1]));
  datum.set_width(static_cast<int32_t>(shape[2]));
  if (label) datum.set_label(*label);
  return datum;
}

}  // namespace

void DatumView::CopyFloats(std::span<float> values) const {
  float* next = values.data();
  for (std::span<const uint8_t> rest = float_fields; !rest.empty();) {
    const WireField field = *TakeField(rest);
    if (field.HoldsFloats() && !field.bytes.empty()) {
      std::memcpy(next, field.bytes.data(), field.bytes.size());
      const size_t count = field.bytes.size() / sizeof(float);
      next += count;
    }
    const std::span<const uint8_t> run = TakeTaggedFloats(rest);
    for (size_t i = 0; i < run.size(); i += kTaggedFloatBytes) {
      std::memcpy(next++, &run[i + 1], sizeof(float));
    }
  }
}

// Fields that we do not know are skipped, as forks of Caffe add their own.
std::optional<DatumView> ParseDatum(std::string_view bytes) {
  if (bytes.size() > std::numeric_limits<int>::max()) return std::nullopt;
  std::span rest(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  DatumView datum;
  while (!rest.empty()) {
    const uint8_t* const start = rest.data();
    const std::optional<WireField> field = TakeField(rest);
    if (!field) return std::nullopt;
    if (field->type == kVarint) SetNumber(*field, datum);
    if (field->type == kBytes && field->number == Datum::kDataFieldNumber) {
      datum.data = field->bytes;
    }
    if (field->HoldsFloats()) {
      if (field->bytes.size() % sizeof(float) != 0) return std::nullopt;
      datum.float_count += static_cast<int64_t>(field->bytes.size() / sizeof(float) +
                                                TakeTaggedFloats(rest).size() / kTaggedFloatBytes);
      datum.float_fields = {datum.has_float_data ? datum.float_fields.data() : start, rest.data()};
      datum.has_float_data = true;
    }
  }
  return datum;
}

std::string SerializeDatum(const Shape& shape, std::span<const uint8_t> pixels,
                           std::optional<int> label, std::optional<ChannelOrder> order) {
  Datum datum = ShapedDatum(shape, label);
  datum.set_data(pixels.data(), pixels.size());
  if (order)
    datum.mutable_unknown_fields()->AddVarint(kChannelOrderField, static_cast<int>(*order));
  return datum.SerializeAsString();
}

std::string SerializeFloatDatum(const Shape& shape, std::span<const float> values, int label) {
  Datum datum = ShapedDatum(shape, label);
  datum.mutable_float_data()->Add(values.begin(), values.end());
  return datum.SerializeAsString();
}

std::string SerializeEncodedDatum(std::span<const uint8_t> file, std::optional<int> label) {
  Datum datum;
  datum.set_data(file.data(), file.size());
  if (label) datum.set_label(*label);
  datum.set_encoded(true);
  return datum.SerializeAsString();
}

}  // namespace doppio
