#include "layers/window_field.h"

namespace doppio {
namespace {

// This limit is far above real use, and low enough for products of these measures not to overflow.
constexpr int64_t kLargest = 1 << 20;

std::vector<int64_t> FromPair(const LayerBuilder& b, const WindowField& field, int spatial_axes) {
  const std::string where = field.stem + (field.height ? "_h" : "_w");
  const std::string pair = fmt::format("{0}_h and {0}_w", field.stem);
  if (!field.values.empty()) {
    throw b.ErrorAt(where, fmt::format("it has both {} and {}", field.name, where),
                    fmt::format("give either {}, or {}", field.name, pair));
  }
  if (spatial_axes != 2) {
    throw b.ErrorAt(where,
                    fmt::format("{} need two spatial axes, but {}", pair, b.DescribeBottom(0)),
                    fmt::format("use {}", field.name));
  }
  // A pad that is left out is 0; a kernel or a stride would be 0 too, which means nothing.
  if (field.least > 0 && !(field.height && field.width)) {
    throw b.ErrorAt(where, fmt::format("it has only one of {}", pair), "give both");
  }
  return {field.height.value_or(0), field.width.value_or(0)};
}

std::vector<int64_t> FromList(const LayerBuilder& b, const WindowField& field, int spatial_axes) {
  if (field.values.empty()) {
    if (field.fallback) return std::vector<int64_t>(spatial_axes, *field.fallback);
    throw b.ErrorAt(field.name, fmt::format("{} is missing", field.name),
                    fmt::format("set it, e.g. {}: 3", field.name));
  }
  if (field.values.size() == 1) return std::vector<int64_t>(spatial_axes, field.values[0]);
  if (std::ssize(field.values) != spatial_axes) {
    throw b.ErrorAt(field.name,
                    fmt::format("it has {} values of {} for {} spatial axes", field.values.size(),
                                field.name, spatial_axes),
                    "give one value, or one for each spatial axis");
  }
  return field.values;
}

}  // namespace

std::vector<int64_t> ResolveWindowField(const LayerBuilder& b, const WindowField& field,
                                        int spatial_axes) {
  std::vector<int64_t> values = field.height || field.width ? FromPair(b, field, spatial_axes)
                                                            : FromList(b, field, spatial_axes);
  for (const int64_t value : values) {
    if (value < field.least || value > kLargest) {
      throw b.ErrorAt(field.name, fmt::format("{} is {}", field.name, value),
                      fmt::format("set it between {} and {}", field.least, kLargest));
    }
  }
  return values;
}

}  // namespace doppio
