#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/shape.h"
#include "format/io/stored_blob.h"

namespace doppio::importer {

using Ints = std::vector<int64_t>;

// A tensor whose values are known while importing: a weight, or a result of shape arithmetic.
struct Constant {
  Shape shape;
  std::vector<double> values;
  bool is_integer = false;
  std::string name;  // That of the stored tensor which it was made of, if any.

  static Constant Of(const Ints& integers);

  // Values beyond 2^60, such as Slice's "to the end", are cut to that.
  Ints Integers() const;
  // Requires: `as` has as many elements.
  StoredBlob ToBlob(const Shape& as) const;

  // Returns the tensor of shape `result` whose element at an index is the value at `offset` plus
  // the index times `strides`. Requires: all those places exist.
  Constant Strided(const Shape& result, int64_t offset, const Ints& strides) const;
  // Requires: `order` is a permutation of the axes.
  Constant Transposed(const Ints& order) const;
  // Requires: the shape broadcasts to `result`.
  Constant Expanded(const Shape& result) const;
};

// Whether no extent is negative, and the axes and the elements are within the importer's limits.
bool IsValidShape(const Shape& shape);
// Returns the row-major stride of each axis.
Ints StridesOf(const Shape& shape);
// Returns the shape whose axis i is axis order[i] of `shape`.
Shape Permuted(const Shape& shape, const Ints& order);
// Returns `shape` with leading axes of length 1, up to `rank` axes.
Shape WithRank(const Shape& shape, int rank);
// Returns 0, 1, ..., count - 1.
Ints FirstAxes(int count);
// Returns the permutation that undoes `order`.
Ints InverseOrder(const Ints& order);

}  // namespace doppio::importer
