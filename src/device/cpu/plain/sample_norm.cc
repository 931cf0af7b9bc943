#include "graph/ops/sample_norm.h"

#include <algorithm>
#include <cmath>

#include "device/cpu/kernel_registry.h"
#include "device/cpu/plain/map.h"

namespace doppio::plain {
namespace {

// The sets of elements that share their statistics, in row-major images.
class NormSets {
 public:
  struct Moments {
    double mean = 0;
    double inverse_deviation = 0;

    double Normalized(float x) const { return (x - mean) * inverse_deviation; }
  };

  NormSets(const ops::SampleNorm& op, const TensorSpec& x)
      : epsilon_(op.epsilon),
        channels_(x.Around(1)),
        sets_(op.by_pixel ? channels_
                          : Extents{x.shape[0] * op.groups, x.shape.CountFrom(1) / op.groups}) {}

  int64_t count() const { return sets_.outer * sets_.inner; }
  int64_t length() const { return sets_.middle; }

  // Calls visit(index, channel) for each element of the set.
  template <typename Visit>
  void ForEach(int64_t set, Visit visit) const {
    for (int64_t j = 0; j < length(); ++j) {
      const int64_t i = (set / sets_.inner * length() + j) * sets_.inner + set % sets_.inner;
      visit(i, i / channels_.inner % channels_.middle);
    }
  }

  Moments MomentsOf(int64_t set, const float* x) const {
    const auto terms = static_cast<double>(length());
    double sum = 0;
    ForEach(set, [&](int64_t i, int64_t /*channel*/) { sum += x[i]; });
    const double mean = sum / terms;
    double squares = 0;
    ForEach(set, [&](int64_t i, int64_t /*channel*/) { squares += (x[i] - mean) * (x[i] - mean); });
    return {mean, 1 / std::sqrt(squares / terms + epsilon_)};
  }

 private:
  float epsilon_;
  Extents channels_;
  Extents sets_;  // A set runs along the middle.
};

Kernel MakeKernel(const ops::SampleNorm& op, const KernelRequest& request) {
  using Op = ops::SampleNorm;
  const NormSets sets(op, request.in(0));
  return ForEachIndex(request, sets.count(), CeilDiv(kElementGrain, sets.length()),
                      [sets](const Operands& m, int64_t set) {
                        const NormSets::Moments moments = sets.MomentsOf(set, m.in(Op::kX));
                        const float* gain = m.in(Op::kGain);
                        sets.ForEach(set, [&](int64_t i, int64_t c) {
                          double y = moments.Normalized(m.in(Op::kX)[i]);
                          if (gain != nullptr) y = y * gain[c] + m.in(Op::kOffset)[c];
                          m.out()[i] = static_cast<float>(y);
                        });
                      });
}
DOPPIO_REGISTER_KERNEL(kPlain, SampleNorm);

// Writes one set's dx, and adds its terms to the gradients of the gains and the offsets.
void GradientOfSet(const NormSets& sets, int64_t set, const Operands& m, double* dgain,
                   double* doffset) {
  using Op = ops::SampleNormGrad;
  const float* dy = m.in(Op::kDy);
  const float* x = m.in(Op::kX);
  const auto gained = [&, gain = m.in(Op::kGain)](int64_t i, int64_t c) {
    return double{dy[i]} * (gain != nullptr ? gain[c] : 1);
  };
  const NormSets::Moments moments = sets.MomentsOf(set, x);
  double sum = 0;
  double product = 0;
  sets.ForEach(set, [&](int64_t i, int64_t c) {
    sum += gained(i, c);
    product += gained(i, c) * moments.Normalized(x[i]);
    dgain[c] += dy[i] * moments.Normalized(x[i]);
    doffset[c] += dy[i];
  });
  if (m.out() == nullptr) return;
  sets.ForEach(set, [&](int64_t i, int64_t c) {
    const double through_moments =
        (sum + moments.Normalized(x[i]) * product) / static_cast<double>(sets.length());
    m.out()[i] = static_cast<float>((gained(i, c) - through_moments) * moments.inverse_deviation);
  });
}

Kernel MakeKernel(const ops::SampleNormGrad& op, const KernelRequest& request) {
  const int64_t channels = request.in(0).shape[1];
  return {[sets = NormSets(op.forward, request.in(0)), channels](const Operands& m) {
            auto* sums = reinterpret_cast<double*>(m.workspace);
            std::fill_n(sums, 2 * channels, 0.0);
            for (int64_t set = 0; set < sets.count(); ++set) {
              GradientOfSet(sets, set, m, sums, sums + channels);
            }
            if (m.out(1) != nullptr) std::copy_n(sums, channels, m.out(1));
            if (m.out(2) != nullptr) std::copy_n(sums + channels, channels, m.out(2));
          },
          4 * channels};
}
DOPPIO_REGISTER_KERNEL(kPlain, SampleNormGrad);

}  // namespace
}  // namespace doppio::plain
