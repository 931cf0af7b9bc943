#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/shape.h"

namespace doppio {

// The order of a colour image's three channels. Stores hold these numeric values.
enum class ChannelOrder : uint8_t { kBgr = 1, kRgb = 2 };

// Caffe's Datum message, read in place: the generated class would copy the pixels into a string.
struct DatumView {
  int32_t channels = 0;
  int32_t height = 0;
  int32_t width = 0;
  int32_t label = 0;
  bool has_label = false;
  std::optional<ChannelOrder> channel_order;  // Our own field, which Caffe skips.
  std::span<const uint8_t> data;
  bool has_float_data = false;
  bool encoded = false;
  int64_t float_count = 0;
  std::span<const uint8_t> float_fields;  // From the first float_data field to the last.

  // Copies float_data, packed or not. Requires: `values` holds float_count of them.
  void CopyFloats(std::span<float> values) const;
};

// Returns a view that points into `bytes`, or nullopt if they are not a protobuf message.
std::optional<DatumView> ParseDatum(std::string_view bytes);

// Requires: `shape` is channels x height x width, and there are that many pixels.
std::string SerializeDatum(const Shape& shape, std::span<const uint8_t> pixels,
                           std::optional<int> label,
                           std::optional<ChannelOrder> order = std::nullopt);
std::string SerializeFloatDatum(const Shape& shape, std::span<const float> values, int label);
// `file` is a whole image file. As in Caffe, the Datum has no shape.
std::string SerializeEncodedDatum(std::span<const uint8_t> file, std::optional<int> label);

}  // namespace doppio
