#pragma once

#include "graph/taps.h"

namespace doppio {

// Returns one element of a Resample's result, on any device. source_at(row, column) reads the same
// channel of the source.
template <typename SourceAt>
constexpr float Resampled(const Taps& rows, const Taps& columns, int row, int column,
                          float constant, const SourceAt& source_at) {
  const int first = columns.starts[column];
  const int end = columns.starts[column + 1];
  if (first == end || rows.starts[row] == rows.starts[row + 1]) return constant;
  float sum = 0;
  for (int i = rows.starts[row]; i < rows.starts[row + 1]; ++i) {
    for (int j = first; j < end; ++j) {
      sum += rows.weights[i] * columns.weights[j] * source_at(rows.sources[i], columns.sources[j]);
    }
  }
  return sum;
}

}  // namespace doppio
