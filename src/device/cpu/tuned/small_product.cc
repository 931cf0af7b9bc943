#include "device/cpu/tuned/small_product.h"

#include "device/cpu/tuned/convolution.h"

namespace doppio::tuned {

std::optional<Kernel> SmallProduct(const ops::MatMul& op, const KernelRequest& request) {
  constexpr int64_t kMostVectorProducts = 2048;  // They take about a microsecond.
  constexpr int64_t kLeastRows = 4;              // Fewer rows cost as much as these.
  const simd::Kernels* simd = &request.simd();
  const int64_t rows = request.out().shape[0];
  const int64_t columns = request.out().shape[1];
  const int64_t depth = request.in(0).shape[op.transpose_a ? 0 : 1];
  const int64_t products =
      Shape{std::max(rows, kLeastRows), depth, CeilDiv(columns, simd->lanes)}.Count();
  if (rows == 0 || products == 0 || products > kMostVectorProducts) return std::nullopt;

  // The product reads B in whole vectors, so the workspace has it as [depth][step].
  const int64_t step = RoundUp(columns, 16);
  const int64_t width = simd->gemm.panel_width(columns);
  const auto run = [=, a_rows = EvenlySpaced(rows, op.transpose_a ? 1 : depth),
                    c_rows = EvenlySpaced(rows, columns)](const Operands& m) {
    static constexpr int64_t kOneRun = 0;
    if (op.transpose_b) {
      simd->packing.transpose(
          {.rows = columns, .columns = depth, .source_step = depth, .target_step = step}, m.in(1),
          m.workspace);
    } else {
      simd->packing.copy(depth, columns, {m.in_place(1), columns}, {m.workspace, step});
    }
    simd->gemm.multiply({.rows = rows,
                         .columns = columns,
                         .panel_width = width,
                         .a = m.in(0),
                         .a_rows = a_rows.data(),
                         .a_runs = &kOneRun,
                         .runs = 1,
                         .run_words = depth,
                         .a_step = op.transpose_a ? rows : 1,
                         .b = m.workspace,
                         .b_depth_step = step,
                         .b_panel_step = width,
                         .c = m.out(),
                         .c_rows = c_rows.data(),
                         .c_panel_step = width,
                         .epilogue = {.bias = m.in(2), .relu = op.relu}});
  };
  return Kernel{run, depth * step, "gemm"};
}

std::optional<Kernel> ProductOfOneRow(const ops::MatMul& op, const KernelRequest& request) {
  constexpr int64_t kLeastDepth = 256;  // Each result ends with a sum across a vector.
  const int64_t columns = request.out().shape[1];
  const int64_t depth = request.in(0).count();
  if (request.out().shape[0] != 1 || !op.transpose_b || depth < kLeastDepth) return std::nullopt;
  const auto run = [=, simd = &request.simd(), threads = request.threads()](const Operands& m) {
    ParallelFor(threads, columns, CeilDiv(kElementGrain, depth), [&](Share share) {
      for (int64_t i = share.begin; i < share.end; ++i) {
        const double bias = m.in(2) != nullptr ? m.in(2)[i] : 0;
        const double sum = bias + simd->elementwise.dot(depth, m.in(0), m.in(1) + i * depth);
        m.out()[i] = op.relu && sum < 0 ? 0 : static_cast<float>(sum);
      }
    });
  };
  return Kernel{run, 0, "gemv"};
}

}  // namespace doppio::tuned
