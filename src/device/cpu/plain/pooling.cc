#include "graph/ops/pooling.h"

#include <algorithm>
#include <limits>

#include "device/cpu/kernel_registry.h"

namespace doppio::plain {
namespace {

// One window on one plane of x.
struct Area {
  int64_t plane;  // The plane's offset.
  int64_t height;
  int64_t width;
  int64_t top;
  int64_t left;
  Window window;
  bool counts_padding;

  // Calls visit(offset in x, position in the window) for the pixels in the image.
  template <typename Visit>
  void ForEachPixel(Visit visit) const {
    for (int64_t i = std::max<int64_t>(top, 0); i < std::min(top + window.rows.size, height); ++i) {
      for (int64_t j = std::max<int64_t>(left, 0); j < std::min(left + window.columns.size, width);
           ++j) {
        visit(plane + i * width + j, (i - top) * window.columns.size + j - left);
      }
    }
  }

  // An average may count the padding, but never what overhangs it.
  float Divisor() const {
    const auto counted = [&](const WindowAxis& axis, int64_t extent, int64_t start) {
      const int64_t border = counts_padding ? axis.pad : 0;
      const int64_t end = std::min(start + axis.size, extent + border);
      return std::max<int64_t>(end - std::max(start, -border), 1);
    };
    return static_cast<float>(counted(window.rows, height, top) *
                              counted(window.columns, width, left));
  }
};

// Calls visit(offset in y, Area); a plane's windows all go to one thread.
template <typename Visit>
void ForEachArea(int threads, const Shape& x, const Shape& y, const ops::Pool& op, Visit visit) {
  const Window& window = op.window;
  ParallelFor(threads, x.Count(0, 2), 1, [&](Share share) {
    for (int64_t plane = share.begin; plane < share.end; ++plane) {
      for (int64_t i = 0; i < y[2]; ++i) {
        for (int64_t j = 0; j < y[3]; ++j) {
          visit((plane * y[2] + i) * y[3] + j,
                Area{plane * x[2] * x[3], x[2], x[3], i * window.rows.stride - window.rows.pad,
                     j * window.columns.stride - window.columns.pad, window, op.counts_padding});
        }
      }
    }
  });
}

// A window that misses the image gives 0.
template <typename Winner>
void PoolMaximum(const Operands& m, int64_t output, const Area& area) {
  float best = -std::numeric_limits<float>::max();
  int64_t winner = -1;
  area.ForEachPixel([&](int64_t pixel, int64_t position) {
    if (winner < 0 || m.in(0)[pixel] > best) winner = position;
    best = std::max(best, m.in(0)[pixel]);
  });
  m.out()[output] = winner < 0 ? 0 : best;
  if (auto* winners = m.out<Winner>(1)) winners[output] = static_cast<Winner>(winner);
}

void PoolAverage(const Operands& m, int64_t output, const Area& area) {
  float sum = 0;
  area.ForEachPixel([&](int64_t pixel, int64_t /*position*/) { sum += m.in(0)[pixel]; });
  m.out()[output] = sum / area.Divisor();
}

template <typename Winner>
void UnpoolMaximum(const Operands& m, int64_t output, const Area& area) {
  area.ForEachPixel([&](int64_t pixel, int64_t position) {
    if (position == m.in<Winner>(1)[output]) m.out()[pixel] += m.in(0)[output];
  });
}

void UnpoolAverage(const Operands& m, int64_t output, const Area& area) {
  const float share = m.in(0)[output] / area.Divisor();
  area.ForEachPixel([&](int64_t pixel, int64_t /*position*/) { m.out()[pixel] += share; });
}

Kernel MakeKernel(const ops::Pool& op, const KernelRequest& request) {
  const bool wide = request.node.output(1) != kNoValue && request.out(1).type == DataType::kInt32;
  const auto pool = !op.max ? PoolAverage : wide ? PoolMaximum<int32_t> : PoolMaximum<uint8_t>;
  return {[=, x = request.in(0).shape, y = request.out().shape,
           threads = request.threads()](const Operands& m) {
    ForEachArea(threads, x, y, op, [&](int64_t at, const Area& area) { pool(m, at, area); });
  }};
}
DOPPIO_REGISTER_KERNEL(kPlain, Pool);

Kernel MakeKernel(const ops::PoolGrad& op, const KernelRequest& request) {
  const auto unpool = !op.pool.max                            ? UnpoolAverage
                      : request.in(1).type == DataType::kByte ? UnpoolMaximum<uint8_t>
                                                              : UnpoolMaximum<int32_t>;
  return {[=, x = request.out().shape, y = request.in(0).shape,
           threads = request.threads()](const Operands& m) {
    std::fill_n(m.out(), x.Count(), 0.0F);
    ForEachArea(threads, x, y, op.pool, [&](int64_t at, const Area& area) { unpool(m, at, area); });
  }};
}
DOPPIO_REGISTER_KERNEL(kPlain, PoolGrad);

}  // namespace
}  // namespace doppio::plain
