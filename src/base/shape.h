#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

namespace doppio {

// The extents of a tensor, outermost first. With no axes it holds one value.
class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<int64_t> dims) : dims_(dims) {}
  explicit Shape(std::vector<int64_t> dims) : dims_(std::move(dims)) {}

  int rank() const { return static_cast<int>(dims_.size()); }
  const std::vector<int64_t>& dims() const { return dims_; }
  int64_t operator[](int axis) const { return dims_[axis]; }

  // The product of the extents of axes [begin, end). It saturates instead of overflowing, so a
  // size read from a file can be compared with a limit.
  int64_t Count(int begin, int end) const;
  int64_t CountFrom(int begin) const { return Count(begin, rank()); }
  int64_t Count() const { return CountFrom(0); }

  // Returns the shape of axes [begin, end).
  Shape Axes(int begin, int end) const;
  // This shape's axes, then those of `tail`.
  Shape Append(const Shape& tail) const;
  // This shape with one extent replaced.
  Shape With(int axis, int64_t extent) const;

  // Returns a text such as "32x3x28x28", or "scalar".
  std::string ToString() const;

  bool operator==(const Shape&) const = default;

 private:
  std::vector<int64_t> dims_;
};

// CeilDiv and RoundUp require a >= 0 and b > 0.
constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

}  // namespace doppio
