#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "layers/layer_builder.h"

namespace doppio {

// One measure of a window, which a file may give for all axes at once, for each in turn, or as a
// pair of fields that end in _h and _w.
struct WindowField {
  std::string name;  // The field for all axes, such as "kernel_size".
  std::string stem;  // The start of the pair's names, such as "kernel" for kernel_h and kernel_w.
  std::vector<int64_t> values;
  std::optional<int64_t> height;
  std::optional<int64_t> width;
  std::optional<int64_t> fallback;  // The default; without one the field is required.
  int64_t least = 1;
};

inline std::optional<int64_t> ValueIf(bool present, int64_t value) {
  return present ? std::optional(value) : std::nullopt;
}

// Returns the field's value for each spatial axis. Throws Error.
std::vector<int64_t> ResolveWindowField(const LayerBuilder& b, const WindowField& field,
                                        int spatial_axes);

}  // namespace doppio
