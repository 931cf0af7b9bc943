// Convolution as Caffe computes it: each image is unrolled to a matrix, and OpenBLAS multiplies.

#include <algorithm>

#include "device/cpu/kernel_registry.h"
#include "device/cpu/plain/blas.h"
#include "graph/ops/convolution.h"
#include "graph/ops/matmul.h"

namespace doppio::plain {
namespace {

// OpenBLAS's sums depend on its threads.
Blas BlasFor(const KernelRequest& request) {
  return Blas(request.options.reproducible ? 1 : request.threads());
}

// One group of one image, unrolled to [channel, window row, window column] x [output pixel].
struct Unrolling {
  Unrolling(const Shape& x, const Shape& y, const Window& sweep, int64_t group_count)
      : window(sweep),
        groups(group_count),
        slices(x[0] * groups),
        channels(x[1] / groups),
        height(x[2]),
        width(x[3]),
        filters(y[1] / groups),
        out_width(y[3]),
        pixels(y.CountFrom(2)),
        depth(channels * window.rows.size * window.columns.size) {}

  // Calls visit(index in the matrix, index in the image) for the entries that are not padding.
  template <typename Visit>
  void ForEachEntry(Visit visit) const {
    const auto& [rows, columns] = window;
    for (int64_t d = 0; d < depth; ++d) {
      const int64_t left = d % columns.size * columns.dilation - columns.pad;
      const int64_t top = d / columns.size % rows.size * rows.dilation - rows.pad;
      const int64_t channel = d / columns.size / rows.size;
      for (int64_t i = 0; i < pixels / out_width; ++i) {
        const int64_t y = top + i * rows.stride;
        if (y < 0 || y >= height) continue;
        for (int64_t j = 0; j < out_width; ++j) {
          const int64_t x = left + j * columns.stride;
          if (x < 0 || x >= width) continue;
          visit(d * pixels + i * out_width + j, (channel * height + y) * width + x);
        }
      }
    }
  }

  void Unroll(const float* image, float* matrix) const {
    std::fill_n(matrix, matrix_size(), 0.0F);
    ForEachEntry([&](int64_t entry, int64_t pixel) { matrix[entry] = image[pixel]; });
  }

  int64_t matrix_size() const { return depth * pixels; }
  int64_t InputOf(int64_t slice) const { return slice * channels * height * width; }
  int64_t OutputOf(int64_t slice) const { return slice * filters * pixels; }
  int64_t WeightsOf(int64_t slice) const { return slice % groups * filters * depth; }

  Window window;
  int64_t groups;
  int64_t slices;  // The number of images times the number of groups.
  int64_t channels;
  int64_t height;
  int64_t width;
  int64_t filters;
  int64_t out_width;
  int64_t pixels;
  int64_t depth;
};

Kernel MakeKernel(const ops::MatMul& op, const KernelRequest& request) {
  return {[op, gemm = BlasFor(request), y = request.out().shape,
           depth = request.in(0).shape[op.transpose_a ? 0 : 1]](const Operands& m) {
            const float* bias = m.in(2);
            for (int64_t row = 0; bias != nullptr && row < y[0]; ++row) {
              std::copy_n(bias, y[1], m.out() + row * y[1]);
            }
            gemm({op.transpose_a, op.transpose_b, y[0], y[1], depth, m.in(0), m.in(1),
                  bias != nullptr ? 1.0F : 0.0F, m.out()});
          },
          0, "openblas"};
}
DOPPIO_REGISTER_KERNEL(kPlain, MatMul);

Kernel MakeKernel(const ops::Convolution& op, const KernelRequest& request) {
  const Unrolling u(request.in(0).shape, request.out().shape, op.window, op.groups);
  return {[u, gemm = BlasFor(request)](const Operands& m) {
            for (int64_t slice = 0; slice < u.slices; ++slice) {
              float* y = m.out() + u.OutputOf(slice);
              for (int64_t k = 0; k < u.filters; ++k) {
                const float bias =
                    m.in(2) != nullptr ? m.in(2)[slice % u.groups * u.filters + k] : 0;
                std::fill_n(y + k * u.pixels, u.pixels, bias);
              }
              u.Unroll(m.in(0) + u.InputOf(slice), m.workspace);
              gemm({false, false, u.filters, u.pixels, u.depth, m.in(1) + u.WeightsOf(slice),
                    m.workspace, 1, y});
            }
          },
          u.matrix_size(), "im2col"};
}
DOPPIO_REGISTER_KERNEL(kPlain, Convolution);

Kernel MakeKernel(const ops::ConvolutionDataGrad& op, const KernelRequest& request) {
  const Unrolling u(request.out().shape, request.in(0).shape, op.window, op.groups);
  return {
      [u, gemm = BlasFor(request)](const Operands& m) {
        std::fill_n(m.out(), u.InputOf(u.slices), 0.0F);
        for (int64_t slice = 0; slice < u.slices; ++slice) {
          gemm({true, false, u.depth, u.pixels, u.filters, m.in(1) + u.WeightsOf(slice),
                m.in(0) + u.OutputOf(slice), 0, m.workspace});
          float* dx = m.out() + u.InputOf(slice);
          u.ForEachEntry([&](int64_t entry, int64_t pixel) { dx[pixel] += m.workspace[entry]; });
        }
      },
      u.matrix_size(), "im2col"};
}
DOPPIO_REGISTER_KERNEL(kPlain, ConvolutionDataGrad);

Kernel MakeKernel(const ops::ConvolutionWeightGrad& op, const KernelRequest& request) {
  const Unrolling u(request.in(0).shape, request.in(1).shape, op.window, op.groups);
  return {[u, gemm = BlasFor(request)](const Operands& m) {
            for (int64_t slice = 0; slice < u.slices; ++slice) {
              u.Unroll(m.in(0) + u.InputOf(slice), m.workspace);
              gemm({false, true, u.filters, u.depth, u.pixels, m.in(1) + u.OutputOf(slice),
                    m.workspace, slice < u.groups ? 0.0F : 1.0F, m.out() + u.WeightsOf(slice)});
            }
          },
          u.matrix_size(), "im2col"};
}
DOPPIO_REGISTER_KERNEL(kPlain, ConvolutionWeightGrad);

}  // namespace
}  // namespace doppio::plain
