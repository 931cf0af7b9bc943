#include "graph/ops/normalization.h"

#include <cmath>

#include "device/cpu/kernel_registry.h"

namespace doppio::plain {
namespace {

// The elements of one channel.
struct Channel {
  Extents extents;
  int64_t index;

  template <typename Visit>
  void ForEach(Visit visit) const {
    for (int64_t outer = 0; outer < extents.outer; ++outer) {
      const int64_t first = (outer * extents.middle + index) * extents.inner;
      for (int64_t i = first; i < first + extents.inner; ++i) visit(i);
    }
  }

  template <typename Term>
  float Mean(Term term) const {
    double sum = 0;
    ForEach([&](int64_t i) { sum += term(i); });
    return static_cast<float>(sum / static_cast<double>(extents.outer * extents.inner));
  }
};

// The kernel that calls body(operands, Channel) for each channel of the first input.
template <typename Body>
Kernel ByChannel(const KernelRequest& request, Body body) {
  return {
      [body, extents = request.in(0).Around(1), threads = request.threads()](const Operands& m) {
        ParallelFor(threads, extents.middle, 1, [&](Share share) {
          for (int64_t c = share.begin; c < share.end; ++c) body(m, Channel{extents, c});
        });
      }};
}

Kernel MakeKernel(const ops::BatchStatistics& /*op*/, const KernelRequest& request) {
  return ByChannel(request, [](const Operands& m, const Channel& channel) {
    const float* x = m.in(0);
    const float mean = channel.Mean([&](int64_t i) { return x[i]; });
    m.out(0)[channel.index] = mean;
    m.out(1)[channel.index] =
        channel.Mean([&](int64_t i) { return (x[i] - mean) * (x[i] - mean); });
  });
}
DOPPIO_REGISTER_KERNEL(kPlain, BatchStatistics);

Kernel MakeKernel(const ops::StoredStatistics& /*op*/, const KernelRequest& request) {
  return {[channels = request.out().count()](const Operands& m) {
    const float weight = *m.in(2);
    const float factor = weight == 0 ? 0 : 1 / weight;
    for (int64_t c = 0; c < channels; ++c) {
      m.out(0)[c] = factor * m.in(0)[c];
      m.out(1)[c] = factor * m.in(1)[c];
    }
  }};
}
DOPPIO_REGISTER_KERNEL(kPlain, StoredStatistics);

Kernel MakeKernel(const ops::Normalize& op, const KernelRequest& request) {
  return ByChannel(request, [op](const Operands& m, const Channel& channel) {
    const float mean = m.in(ops::Normalize::kMean)[channel.index];
    const float deviation = std::sqrt(m.in(ops::Normalize::kVariance)[channel.index] + op.epsilon);
    channel.ForEach([&](int64_t i) { m.out()[i] = (m.in(0)[i] - mean) / deviation; });
  });
}
DOPPIO_REGISTER_KERNEL(kPlain, Normalize);

Kernel MakeKernel(const ops::NormalizeGrad& op, const KernelRequest& request) {
  using Op = ops::NormalizeGrad;
  return ByChannel(request, [op](const Operands& m, const Channel& channel) {
    const float* dy = m.in(Op::kDy);
    const float mean = m.in(Op::kMean)[channel.index];
    const float deviation = std::sqrt(m.in(Op::kVariance)[channel.index] + op.epsilon);
    const auto y = [&](int64_t i) { return (m.in(Op::kX)[i] - mean) / deviation; };
    float mean_dy = 0;
    float mean_dy_y = 0;
    if (op.batch_statistics) {
      mean_dy = channel.Mean([&](int64_t i) { return dy[i]; });
      mean_dy_y = channel.Mean([&](int64_t i) { return dy[i] * y(i); });
    }
    channel.ForEach(
        [&](int64_t i) { m.out()[i] = (dy[i] - mean_dy - y(i) * mean_dy_y) / deviation; });
  });
}
DOPPIO_REGISTER_KERNEL(kPlain, NormalizeGrad);

}  // namespace
}  // namespace doppio::plain
