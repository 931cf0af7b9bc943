#include "graph/ops/lrn.h"

#include <algorithm>

#include "device/cpu/kernel_registry.h"
#include "device/cpu/tuned/images.h"

namespace doppio::tuned {
namespace {

// Both kinds of LRN as rows with a window: pixels with a window along their channels, a few at a
// time, or the rows of one image with a square window.
struct Blocking {
  Blocking(const ops::Lrn& op, const Shape& x) {
    constexpr int64_t kBlockFloats = 2048;  // With its scratch and results, it stays in L1.
    const auto reach = [&](int64_t extent) { return std::min(op.size / 2, extent - 1); };
    const int64_t down = op.within_channel ? reach(x[2]) : 0;
    const int64_t across = reach(op.within_channel ? x[3] : x[1]);
    block = {.window_rows = 2 * down + 1,
             .window_columns = 2 * across + 1,
             .column_step = op.within_channel ? x[1] : 1,
             .alpha = op.alpha,
             .beta = op.beta,
             .k = op.k};
    block.rows = op.within_channel ? x[2] : CeilDiv(kBlockFloats, x[1]);
    block.row_size = op.within_channel ? x[3] * x[1] : x[1];
    block.pitch = RoundUp(block.row_size + 2 * across * block.column_step, 16);
    block.origin = down * block.pitch + across * block.column_step;
    rows = x.Count() / block.row_size;
    scratch_floats = (block.rows + 2 * down) * block.pitch;
  }

  // Calls run(block, offset of its values).
  template <typename Run>
  void ForEachBlock(int threads, float* workspace, Run run) const {
    ParallelFor(threads, rows, block.rows, [&](Share share) {
      simd::LrnBlock part = block;
      part.squares = workspace + 3 * share.part * scratch_floats;
      part.terms = part.squares + scratch_floats;
      part.direct = part.terms + scratch_floats;
      std::fill_n(part.squares, 2 * scratch_floats, 0.0F);
      for (int64_t row = share.begin; row < share.end; row += block.rows) {
        part.rows = std::min(block.rows, share.end - row);
        run(part, row * block.row_size);
      }
    });
  }

  simd::LrnBlock block;
  int64_t rows = 0;
  int64_t scratch_floats = 0;
};

// The kernel that calls run(vector kernels, operands, block, offset in bytes) for each block.
template <typename Run>
std::optional<Kernel> ByBlock(const ops::Lrn& op, const KernelRequest& request, Run run) {
  if (request.out().layout != Layout::kChannelsLast) return std::nullopt;
  const Blocking blocking(op, request.out().shape);
  const simd::Kernels& simd = request.simd_for(request.out());
  return Kernel{[=, &simd, threads = request.threads()](const Operands& m) {
                  blocking.ForEachBlock(threads, m.workspace, [&](const auto& block, int64_t at) {
                    run(simd.lrn, m, block, at * simd.element_bytes);
                  });
                },
                3 * blocking.scratch_floats * request.threads(), simd.name};
}

std::optional<Kernel> MakeKernel(const ops::Lrn& op, const KernelRequest& request) {
  return ByBlock(op, request,
                 [](const auto& lrn, const Operands& m, const auto& block, int64_t at) {
                   lrn.forward(block, Advanced(m.in(0), at), Advanced(m.out(), at));
                 });
}
DOPPIO_REGISTER_KERNEL(kTuned, Lrn, .channels_last = Always, .keeps_bf16 = Always);

std::optional<Kernel> MakeKernel(const ops::LrnGrad& op, const KernelRequest& request) {
  return ByBlock(op.lrn, request,
                 [](const auto& lrn, const Operands& m, const auto& block, int64_t at) {
                   lrn.gradient(block, Advanced(m.in(0), at), Advanced(m.in(1), at),
                                Advanced(GradientEpilogue(m), at, 0), Advanced(m.out(), at));
                 });
}
DOPPIO_REGISTER_KERNEL(kTuned, LrnGrad, .fuses = ReadsChannelsLast);

}  // namespace
}  // namespace doppio::tuned
