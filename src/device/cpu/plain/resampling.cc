#include "device/resampling.h"

#include "device/cpu/kernel_registry.h"
#include "device/cpu/plain/map.h"
#include "graph/ops/resampling.h"

namespace doppio::plain {
namespace {

Kernel MakeKernel(const ops::Resample& op, const KernelRequest& request) {
  return Map(request, [rows = ops::TapTable(op, op.rows), columns = ops::TapTable(op, op.columns),
                       x = request.in(0).shape, y = request.out().shape,
                       constant = op.constant](const Operands& m, int64_t i) {
    const float* plane = m.in(0) + i / (y[2] * y[3]) * x[2] * x[3];
    return Resampled(rows.view(), columns.view(), static_cast<int>(i / y[3] % y[2]),
                     static_cast<int>(i % y[3]), constant,
                     [&](int row, int column) { return plane[row * x[3] + column]; });
  });
}
DOPPIO_REGISTER_KERNEL(kPlain, Resample);

}  // namespace
}  // namespace doppio::plain
