#include "graph/ops/elementwise.h"

#include "device/cpu/kernel_registry.h"
#include "device/cpu/plain/map.h"
#include "device/formulas.h"
#include "graph/ops/activations.h"

namespace doppio::plain {
namespace {

// Which of the inputs from `first` on is the largest. On a tie Caffe prefers the second to the
// first, and both to the later ones.
size_t Winner(const Operands& m, size_t first, int64_t i) {
  size_t winner = m.in(first)[i] > m.in(first + 1)[i] ? first : first + 1;
  for (size_t input = first + 2; input < m.inputs.size(); ++input) {
    if (m.in(input)[i] > m.in(winner)[i]) winner = input;
  }
  return winner;
}

Kernel MakeKernel(const ops::Relu& op, const KernelRequest& request) {
  return Map(request, [op](const Operands& m, int64_t i) {
    const float x = m.in(0)[i];
    return std::max(x, 0.0F) + op.negative_slope * std::min(x, 0.0F);
  });
}
DOPPIO_REGISTER_KERNEL(kPlain, Relu);

Kernel MakeKernel(const ops::ReluGrad& op, const KernelRequest& request) {
  return Map(request, [op](const Operands& m, int64_t i) {
    return m.in(0)[i] * (m.in(1)[i] > 0 ? 1 : op.negative_slope);
  });
}
DOPPIO_REGISTER_KERNEL(kPlain, ReluGrad);

Kernel MakeKernel(const ops::Sum& op, const KernelRequest& request) {
  return Map(request, [op](const Operands& m, int64_t i) {
    float sum = 0;
    for (size_t input = 0; input < m.inputs.size(); ++input) {
      sum += op.coefficients[input] * m.in(input)[i];
    }
    return sum;
  });
}
DOPPIO_REGISTER_KERNEL(kPlain, Sum);

Kernel MakeKernel(const ops::Product& /*op*/, const KernelRequest& request) {
  return Map(request, [](const Operands& m, int64_t i) {
    float product = 1;
    for (size_t input = 0; input < m.inputs.size(); ++input) product *= m.in(input)[i];
    return product;
  });
}
DOPPIO_REGISTER_KERNEL(kPlain, Product);

Kernel MakeKernel(const ops::Max& /*op*/, const KernelRequest& request) {
  return Map(request, [](const Operands& m, int64_t i) { return m.in(Winner(m, 0, i))[i]; });
}
DOPPIO_REGISTER_KERNEL(kPlain, Max);

Kernel MakeKernel(const ops::MaxGrad& op, const KernelRequest& request) {
  return Map(request, [input = static_cast<size_t>(op.index) + 1](const Operands& m, int64_t i) {
    return Winner(m, 1, i) == input ? m.in(0)[i] : 0;
  });
}
DOPPIO_REGISTER_KERNEL(kPlain, MaxGrad);

Kernel MakeKernel(const ops::Dropout& op, const KernelRequest& request) {
  // Random numbers go by an element's row-major index, so that the layout cannot change the mask.
  // Memory is [rows][run], and the indices of one run lie `pixels` apart.
  const TensorSpec& y = request.out();
  const bool channels_last = y.layout == Layout::kChannelsLast;
  const int64_t run =
      channels_last ? y.shape[1] : y.count() / (y.shape.rank() > 0 ? y.shape[0] : 1);
  const int64_t pixels = channels_last ? y.shape.CountFrom(2) : 1;
  return {[=, count = y.count(), threads = request.threads()](const Operands& m) {
    const RandomStream random = RandomStream(m.state.seed).Fork(StreamLabel("dropout", op.stream));
    const float ratio = op.ratio;
    const float scale = 1 / (1 - ratio);
    ParallelFor(threads, count / run, CeilDiv(kElementGrain, run), [&](Share share) {
      for (int64_t row = share.begin; row < share.end; ++row) {
        const int64_t first = m.state.serial * count + row / pixels * pixels * run + row % pixels;
        const float* source = m.in(0) + row * run;
        float* target = m.out() + row * run;
        for (int64_t i = 0; i < run; ++i) {
          // A product, since a branch here would be mispredicted half the time.
          const auto kept = static_cast<float>(random.Uniform(first + i * pixels) >= ratio);
          target[i] = source[i] * (kept * scale);
        }
      }
    });
  }};
}
DOPPIO_REGISTER_KERNEL(kPlain, Dropout);

}  // namespace
}  // namespace doppio::plain
