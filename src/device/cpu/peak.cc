#include "device/cpu/peak.h"

#include <algorithm>
#include <atomic>
#include <chrono>

#include "base/buffer.h"
#include "device/cpu/parallel.h"

namespace doppio {
namespace {

// Calls work(part) on each thread, and returns the sum of the results for each second that they
// took. It keeps the best of a few tries.
template <typename Work>
double BestRate(int threads, Work work) {
  using Clock = std::chrono::steady_clock;
  double best = 0;
  for (int attempt = 0; attempt < 5; ++attempt) {
    std::atomic<int64_t> total = 0;
    const Clock::time_point start = Clock::now();
    ForEachPart(threads, [&](int part) { total += work(part); });
    const std::chrono::duration<double> seconds = Clock::now() - start;
    best = std::max(best, static_cast<double>(total) / seconds.count());
  }
  return best;
}

}  // namespace

PeakRates MeasureCpuPeak(const simd::Kernels& kernels, int threads) {
  constexpr int64_t kRounds = 1 << 20;
  const int64_t bytes = std::max<int64_t>((128 << 20) / threads, 16 << 20) / 4096 * 4096;
  const Buffer memory(2 * bytes * threads);
  const auto copy = [&](int part) {
    std::byte* first = memory.data() + 2 * bytes * part;
    // It copies both ways, since pages that were never written are all one page of zeros.
    const int64_t count = bytes / kernels.element_bytes;
    kernels.packing.copy(1, count, {first}, {first + bytes});
    kernels.packing.copy(1, count, {first + bytes}, {first});
    return 4 * bytes;
  };
  return {BestRate(threads, [&](int /*part*/) { return 2 * kernels.gemm.spin(kRounds); }),
          BestRate(threads, copy)};
}

}  // namespace doppio
