#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/shape.h"

namespace doppio {

// Caffe's Datum message, read in place: the generated class would copy the pixels into a string.
struct DatumView {
  int32_t channels = 0;
  int32_t height = 0;
  int32_t width = 0;
  int32_t label = 0;
  std::span<const uint8_t> data;
  bool has_float_data = false;
  bool encoded = false;
};

// The view points into `bytes`. None if they are not a protobuf message.
std::optional<DatumView> ParseDatum(std::string_view bytes);

// Requires: `shape` is channels x height x width, and there are that many pixels.
std::string SerializeDatum(const Shape& shape, std::span<const uint8_t> pixels, int label);

}  // namespace doppio
