#include "graph/ops/lrn.h"

#include <algorithm>
#include <cmath>

#include "device/cpu/kernel_registry.h"

namespace doppio::plain {
namespace {

// The sum of term(j) over the elements j around element `index`.
template <typename Term>
float SumAround(const ops::Lrn& op, const Shape& shape, int64_t index, Term term) {
  const auto along = [&](int64_t centre, int64_t step, int64_t extent, auto inner) {
    const int64_t position = centre / step % extent;
    float sum = 0;
    for (int64_t i = std::max<int64_t>(position - op.size / 2, 0);
         i <= std::min(position + op.size / 2, extent - 1); ++i) {
      sum += inner(centre + (i - position) * step);
    }
    return sum;
  };
  if (!op.within_channel) return along(index, shape[2] * shape[3], shape[1], term);
  return along(index, shape[3], shape[2],
               [&](int64_t row) { return along(row, 1, shape[3], term); });
}

float Base(const ops::Lrn& op, const Shape& shape, const float* x, int64_t index) {
  return op.k + op.alpha * SumAround(op, shape, index, [&](int64_t j) { return x[j] * x[j]; });
}

Kernel MakeKernel(const ops::Lrn& op, const KernelRequest& request) {
  return {[op, shape = request.out().shape, threads = request.threads()](const Operands& m) {
    ParallelFor(threads, shape.Count(), kElementGrain, [&](Share share) {
      for (int64_t i = share.begin; i < share.end; ++i) {
        m.out()[i] = m.in(0)[i] * std::pow(Base(op, shape, m.in(0), i), -op.beta);
      }
    });
  }};
}
DOPPIO_REGISTER_KERNEL(kPlain, Lrn);

Kernel MakeKernel(const ops::LrnGrad& op, const KernelRequest& request) {
  const Shape& shape = request.out().shape;
  return {[lrn = op.lrn, shape, threads = request.threads()](const Operands& m) {
            const float* x = m.in(1);
            float* dx = m.out();
            float* terms = m.workspace;
            ParallelFor(threads, shape.Count(), kElementGrain, [&](Share share) {
              for (int64_t i = share.begin; i < share.end; ++i) {
                const float base = Base(lrn, shape, x, i);
                dx[i] = m.in(0)[i] * std::pow(base, -lrn.beta);
                terms[i] = dx[i] * x[i] / base;
              }
            });
            ParallelFor(threads, shape.Count(), kElementGrain, [&](Share share) {
              for (int64_t i = share.begin; i < share.end; ++i) {
                dx[i] -= 2 * lrn.alpha * lrn.beta * x[i] *
                         SumAround(lrn, shape, i, [&](int64_t j) { return terms[j]; });
              }
            });
          },
          shape.Count()};
}
DOPPIO_REGISTER_KERNEL(kPlain, LrnGrad);

}  // namespace
}  // namespace doppio::plain
