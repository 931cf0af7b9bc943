// Copies between the layouts, and between floats and bfloat16s.

#include "device/cpu/kernel_registry.h"
#include "device/cpu/tuned/images.h"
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

}  // namespace
}  // namespace doppio::tuned
