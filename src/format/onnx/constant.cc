#include "format/onnx/constant.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace doppio::importer {

Constant Constant::Of(const Ints& integers) {
  return {{std::ssize(integers)}, {integers.begin(), integers.end()}, /*is_integer=*/true};
}

Ints Constant::Integers() const {
  constexpr double kLargest = 0x1p60;
  Ints integers;
  for (const double value : values) {
    integers.push_back(
        std::isnan(value) ? 0 : static_cast<int64_t>(std::clamp(value, -kLargest, kLargest)));
  }
  return integers;
}

StoredBlob Constant::ToBlob(const Shape& as) const { return {as, {values.begin(), values.end()}}; }

Constant Constant::Strided(const Shape& result, int64_t offset, const Ints& strides) const {
  Constant picked{result, std::vector<double>(result.Count()), is_integer, name};
  Ints index(result.rank());
  for (double& value : picked.values) {
    value = values[offset];
    for (int axis = result.rank() - 1; axis >= 0; --axis) {
      offset += strides[axis];
      if (++index[axis] < result[axis]) break;
      offset -= strides[axis] * result[axis];
      index[axis] = 0;
    }
  }
  return picked;
}

Constant Constant::Transposed(const Ints& order) const {
  return Strided(Permuted(shape, order), 0, Permuted(Shape(StridesOf(shape)), order).dims());
}

Constant Constant::Expanded(const Shape& result) const {
  const Shape padded = WithRank(shape, result.rank());
  Ints strides = StridesOf(padded);
  for (int axis = 0; axis < padded.rank(); ++axis) {
    if (padded[axis] == 1) strides[axis] = 0;
  }
  return Strided(result, 0, strides);
}

bool IsValidShape(const Shape& shape) {
  constexpr int kMostAxes = 8;
  constexpr int64_t kMostElements = std::numeric_limits<int32_t>::max();
  int64_t count = 1;
  for (const int64_t extent : shape.dims()) {
    if (extent < 0 || extent > kMostElements) return false;
    count *= std::max<int64_t>(extent, 1);  // An empty tensor has strides too.
    if (count > kMostElements) return false;
  }
  return shape.rank() <= kMostAxes;
}

Ints StridesOf(const Shape& shape) {
  Ints strides(shape.rank());
  for (int axis = 0; axis < shape.rank(); ++axis) strides[axis] = shape.CountFrom(axis + 1);
  return strides;
}

Shape Permuted(const Shape& shape, const Ints& order) {
  Ints dims;
  for (const int64_t axis : order) dims.push_back(shape.dims()[axis]);
  return Shape(dims);
}

Shape WithRank(const Shape& shape, int rank) {
  return Shape(Ints(std::max(rank - shape.rank(), 0), 1)).Append(shape);
}

Ints FirstAxes(int count) {
  Ints axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Ints InverseOrder(const Ints& order) {
  Ints inverse(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) inverse[order[i]] = i;
  return inverse;
}

}  // namespace doppio::importer
