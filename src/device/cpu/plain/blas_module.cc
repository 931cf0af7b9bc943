// This file is the whole of libdoppio_blas.so, the only binary that links OpenBLAS.

#include <cblas.h>
#include <pthread.h>

#include <mutex>

#include "device/cpu/plain/blas.h"

namespace {

// Before a fork OpenBLAS frees its buffers, even those of another thread's product. This handler is
// registered after its own, and so runs first.
std::mutex products;
[[maybe_unused]] const int kRegistered =
    pthread_atfork([] { products.lock(); }, [] { products.unlock(); }, [] { products.unlock(); });

}  // namespace

extern "C" void DoppioMultiply(int threads, const doppio::plain::Product& p) {
  const auto size = [](int64_t value) { return static_cast<blasint>(value); };
  const std::lock_guard lock(products);
  openblas_set_num_threads(threads);
  cblas_sgemm(CblasRowMajor, p.transpose_a ? CblasTrans : CblasNoTrans,
              p.transpose_b ? CblasTrans : CblasNoTrans, size(p.rows), size(p.columns),
              size(p.depth), 1, p.a, size(p.transpose_a ? p.rows : p.depth), p.b,
              size(p.transpose_b ? p.depth : p.columns), p.beta, p.c, size(p.columns));
}
