#pragma once

#include <cstdint>

namespace doppio::plain {

// C = A B + beta C, where C is rows x columns. All are row-major.
struct Product {
  bool transpose_a = false;
  bool transpose_b = false;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  const float* a = nullptr;
  const float* b = nullptr;
  float beta = 0;
  float* c = nullptr;
};

// OpenBLAS's sgemm. As OpenBLAS loads, it maps a large buffer for each core, and it tries for ever
// where `ulimit -v` forbids that. So it lives in a module that only the plain kernels load.
class Blas {
 public:
  using Multiply = void(int threads, const Product& product);

  // Throws Error if the buffers do not fit in the address space.
  explicit Blas(int threads);

  void operator()(const Product& product) const { multiply_(threads_, product); }

 private:
  int threads_;
  Multiply* multiply_;
};

}  // namespace doppio::plain
