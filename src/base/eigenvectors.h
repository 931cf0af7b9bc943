#pragma once

#include <cstdint>
#include <vector>

namespace doppio {

struct Eigenpair {
  double value = 0;
  std::vector<double> vector;  // Its length is 1.
};

// Decomposes a small symmetric matrix by Jacobi's method. The greatest eigenvalue comes first.
// Requires: `matrix` has size x size finite values.
std::vector<Eigenpair> EigenpairsOf(std::vector<double> matrix, int64_t size);

}  // namespace doppio
