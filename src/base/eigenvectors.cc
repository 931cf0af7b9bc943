#include "base/eigenvectors.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace doppio {

std::vector<Eigenpair> EigenpairsOf(std::vector<double> matrix, int64_t size) {
  constexpr int kMostSweeps = 50;  // About ten are needed.
  std::vector<Eigenpair> pairs(size, {0, std::vector<double>(size)});
  double negligible = 0;
  for (int64_t i = 0; i < size; ++i) pairs[i].vector[i] = 1;
  for (const double value : matrix) negligible = std::max(negligible, 1e-15 * std::abs(value));

  bool changed = true;
  for (int sweep = 0; sweep < kMostSweeps && changed; ++sweep) {
    changed = false;
    for (int64_t p = 0; p < size; ++p) {
      for (int64_t q = p + 1; q < size; ++q) {
        if (std::abs(matrix[p * size + q]) <= negligible) continue;
        changed = true;
        // The smaller of the rotations that make this element 0.
        const double gap = matrix[q * size + q] - matrix[p * size + p];
        const double angle =
            std::atan2(std::copysign(2, gap) * matrix[p * size + q], std::abs(gap));
        const auto rotate = [cos = std::cos(angle / 2), sin = std::sin(angle / 2), size](
                                double* x, double* y, int64_t step) {
          for (int64_t i = 0; i < size * step; i += step) {
            const double first = x[i];
            x[i] = cos * first - sin * y[i];
            y[i] = sin * first + cos * y[i];
          }
        };
        rotate(&matrix[p * size], &matrix[q * size], 1);
        rotate(&matrix[p], &matrix[q], size);
        rotate(pairs[p].vector.data(), pairs[q].vector.data(), 1);
      }
    }
  }
  for (int64_t i = 0; i < size; ++i) pairs[i].value = matrix[i * size + i];
  std::ranges::stable_sort(pairs, std::greater(), &Eigenpair::value);
  return pairs;
}

}  // namespace doppio
