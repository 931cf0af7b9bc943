#include "base/shape.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <limits>

namespace doppio {

int64_t Shape::Count(int begin, int end) const {
  int64_t count = 1;
  for (int axis = begin; axis < end; ++axis) {
    if (__builtin_mul_overflow(count, dims_[axis], &count)) {
      count = std::numeric_limits<int64_t>::max();
    }
  }
  return count;
}

Shape Shape::Axes(int begin, int end) const {
  return Shape(std::vector<int64_t>(dims_.begin() + begin, dims_.begin() + end));
}

Shape Shape::Append(const Shape& tail) const {
  Shape result = *this;
  for (const int64_t extent : tail.dims_) result.dims_.push_back(extent);
  return result;
}

Shape Shape::With(int axis, int64_t extent) const {
  Shape result = *this;
  result.dims_[axis] = extent;
  return result;
}

std::string Shape::ToString() const {
  return dims_.empty() ? "scalar" : fmt::format("{}", fmt::join(dims_, "x"));
}

}  // namespace doppio
