// Copies between layouts and orders of axes, and between floats and bfloat16s.

#include <algorithm>
#include <vector>

#include "device/cpu/kernel_registry.h"
#include "device/cpu/tuned/images.h"
#include "device/permutation.h"
#include "graph/ops/movement.h"

namespace doppio::tuned {
namespace {

std::optional<Kernel> MakeKernel(const ops::Copy& /*op*/, const KernelRequest& request) {
  const TensorSpec& x = request.in(0);
  const TensorSpec& y = request.out();
  if (x.layout == y.layout && x.type == y.type) return std::nullopt;
  const bool narrows = y.type == DataType::kBfloat16;
  const bool converts = x.type != y.type;
  const bool transposes = x.layout != y.layout && !x.LayoutsCoincide();
  const int64_t size = x.shape.CountFrom(1);
  const int64_t rows = x.layout == Layout::kRowMajor ? x.shape[1] : x.shape.CountFrom(2);
  const simd::Transposition how{
      .rows = rows, .columns = size / rows, .source_step = size / rows, .target_step = rows};
  const simd::Kernels& simd = request.simd_for(narrows ? y : x);
  const auto convert = !converts ? simd.packing.copy
                       : narrows ? simd.packing.narrow
                                 : simd.packing.widen;

  // An image that changes in both ways passes through the workspace, as floats.
  const auto copy = [=, &simd](void* from, void* to, float* between) {
    if (!transposes) {
      convert(1, size, {from}, {to});
    } else if (!converts) {
      simd.packing.transpose(how, static_cast<const float*>(from), static_cast<float*>(to));
    } else if (narrows) {
      simd.packing.transpose(how, static_cast<const float*>(from), between);
      convert(1, size, {between}, {to});
    } else {
      convert(1, size, {from}, {between});
      simd.packing.transpose(how, between, static_cast<float*>(to));
    }
  };
  const int64_t between = converts && transposes ? size : 0;
  return Kernel{[=, images = x.shape[0], x_bytes = size * BytesOf(x.type),
                 y_bytes = size * BytesOf(y.type), threads = request.threads()](const Operands& m) {
                  ParallelFor(threads, images, CeilDiv(kElementGrain, size), [&](Share share) {
                    for (int64_t n = share.begin; n < share.end; ++n) {
                      copy(Advanced(m.in(0), n * x_bytes), Advanced(m.out(), n * y_bytes),
                           m.workspace + share.part * between);
                    }
                  });
                },
                between * request.threads(), simd.name};
}
DOPPIO_REGISTER_KERNEL(kTuned, Copy);

// Transposes the output's innermost axis with the input's. Where those are the same, the plain
// kernel copies whole runs, and where one is short, vectors would be mostly empty.
std::optional<Kernel> MakeKernel(const ops::Permute& op, const KernelRequest& request) {
  constexpr int64_t kRowsAtOnce = 64;
  const std::vector<PermuteLoop> loops = PermuteLoops(op, request);
  const PermuteLoop rows = loops[0];
  const auto columns = std::ranges::find(loops, 1, &PermuteLoop::stride);
  if (columns == loops.begin() || columns == loops.end() ||
      std::min(rows.extent, columns->extent) < request.simd().lanes / 2) {
    return std::nullopt;
  }
  struct Outer {
    PermuteLoop loop;
    int64_t y_stride;
  };
  std::vector<Outer> outer = {
      {{CeilDiv(rows.extent, kRowsAtOnce), kRowsAtOnce * rows.stride}, kRowsAtOnce}};
  simd::Transposition whole{.columns = columns->extent, .source_step = rows.stride};
  int64_t y_stride = rows.extent;
  for (auto loop = loops.begin() + 1; loop != loops.end(); y_stride *= (loop++)->extent) {
    if (loop == columns) {
      whole.target_step = y_stride;
    } else {
      outer.push_back({*loop, y_stride});
    }
  }
  const int64_t blocks = y_stride / rows.extent / whole.columns * outer[0].loop.extent;
  return Kernel{[=, &simd = request.simd(), threads = request.threads()](const Operands& m) {
                  const int64_t grain = CeilDiv(kElementGrain, kRowsAtOnce * whole.columns);
                  ParallelFor(threads, blocks, grain, [&](Share share) {
                    for (int64_t block = share.begin; block < share.end; ++block) {
                      simd::Transposition how = whole;
                      const int64_t first = block % outer[0].loop.extent * kRowsAtOnce;
                      how.rows = std::min(kRowsAtOnce, rows.extent - first);
                      const float* x = m.in(0);
                      float* y = m.out();
                      int64_t index = block;
                      for (const Outer& axis : outer) {
                        x += index % axis.loop.extent * axis.loop.stride;
                        y += index % axis.loop.extent * axis.y_stride;
                        index /= axis.loop.extent;
                      }
                      simd.packing.transpose(how, x, y);
                    }
                  });
                },
                0, request.simd().name};
}
DOPPIO_REGISTER_KERNEL(kTuned, Permute);

}  // namespace
}  // namespace doppio::tuned
