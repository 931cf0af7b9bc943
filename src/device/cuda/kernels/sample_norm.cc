// LayerNorm and GroupNorm: reductions over each set of elements that share statistics, then a map.

#include "graph/ops/sample_norm.h"

#include "device/cuda/kernels/indexing.h"

namespace doppio::cuda {
namespace {

// A set is one group of channels in a run of pixels. The workspace has two pairs for each set, and
// then what any of the reductions needs.
class NormSets {
 public:
  NormSets(const ops::SampleNorm& op, const TensorSpec& x)
      : around_(x.Around(1)),
        groups_(op.groups),
        width_(x.shape[1] / op.groups),
        pixels_(op.by_pixel ? 1 : x.shape.CountFrom(2)),
        epsilon_(op.epsilon) {}

  constexpr const Around& around() const { return around_; }
  constexpr float epsilon() const { return epsilon_; }
  constexpr Index length() const { return width_.value() * pixels_.value(); }
  constexpr Index At(Index set, Index j) const {
    return around_.At(groups_.Quotient(set) * pixels_.value() + width_.Quotient(j),
                      groups_.Remainder(set) * width_.value() + width_.Remainder(j));
  }
  constexpr Index SetOf(Index i) const {
    return pixels_.Quotient(around_.PositionOf(i)) * groups_.value() +
           width_.Quotient(around_.MiddleOf(i));
  }

  Reduction OverSets() const { return {count(), length(), false}; }
  int64_t workspace_floats() const {
    return 4 * count() +
           std::max(OverSets().workspace_floats(), around_.OverPositions().workspace_floats());
  }
  static Pair* Moments(const Operands& m) { return reinterpret_cast<Pair*>(m.workspace); }
  Pair* Corrections(const Operands& m) const { return Moments(m) + count(); }
  Pair* Partials(const Operands& m) const { return Moments(m) + 2 * count(); }

 private:
  int64_t count() const { return around_.count() / length(); }

  Around around_;
  Divisor groups_;
  Divisor width_;
  Divisor pixels_;
  float epsilon_;
};

// x with mean 0 and variance 1 in each set.
struct Standardized {
  constexpr float operator[](Index i) const {
    const Pair own = moments[sets.SetOf(i)];
    return (x[i] - own.first) * own.second;
  }

  NormSets sets;
  Reals x;
  const Pair* moments;  // The mean, and 1 over the deviation.
};

Standardized Standardize(const Operands& m, NormSets sets, Reals x) {
  Pair* moments = NormSets::Moments(m);
  const auto length = static_cast<float>(sets.length());
  Reduce(
      m.stream, sets.OverSets(), sets.Partials(m),
      [=] DOPPIO_DEVICE(Index set, Index j) {
        return Pair{x[sets.At(set, j)], 0};
      },
      [=] DOPPIO_DEVICE(Index set, Pair sum) { moments[set].first = sum.first / length; });
  Reduce(
      m.stream, sets.OverSets(), sets.Partials(m),
      [=] DOPPIO_DEVICE(Index set, Index j) {
        const float centred = x[sets.At(set, j)] - moments[set].first;
        return Pair{centred * centred, 0};
      },
      [=] DOPPIO_DEVICE(Index set, Pair sum) {
        moments[set].second = InverseSqrt(sum.first / length + sets.epsilon());
      });
  return {sets, x, moments};
}

Kernel MakeKernel(const ops::SampleNorm& op, const KernelRequest& request) {
  using Op = ops::SampleNorm;
  const NormSets sets(op, request.in(0));
  return {[sets](const Operands& m) {
            const Standardized normal = Standardize(m, sets, m.reals_in(Op::kX));
            const float* gain = m.in(Op::kGain);
            const float* offset = m.in(Op::kOffset);
            const Reals y = m.reals_out();
            Map(m.stream, sets.around().count(), [=] DOPPIO_DEVICE(Index i) {
              const Index c = normal.sets.around().MiddleOf(i);
              y.Set(i, gain != nullptr ? normal[i] * gain[c] + offset[c] : normal[i]);
            });
          },
          sets.workspace_floats()};
}
DOPPIO_REGISTER_CUDA_KERNEL(SampleNorm, .bf16 = Bf16Rule::kLikeFirstInput);

void SumByChannel(const Operands& m, Standardized normal, Reals dy) {
  const Around around = normal.sets.around();
  float* dgain = m.out(1);
  float* doffset = m.out(2);
  Reduce(
      m.stream, around.OverPositions(), normal.sets.Partials(m),
      [=] DOPPIO_DEVICE(Index c, Index position) {
        const Index i = around.At(position, c);
        return Pair{dy[i] * normal[i], dy[i]};
      },
      [=] DOPPIO_DEVICE(Index c, Pair sums) {
        if (dgain != nullptr) dgain[c] = sums.first;
        if (doffset != nullptr) doffset[c] = sums.second;
      });
}

void PassToImages(const Operands& m, Standardized normal, Reals dy) {
  const NormSets sets = normal.sets;
  const float* gain = m.in(ops::SampleNormGrad::kGain);
  const auto length = static_cast<float>(sets.length());
  Pair* corrections = sets.Corrections(m);
  Reduce(
      m.stream, sets.OverSets(), sets.Partials(m),
      [=] DOPPIO_DEVICE(Index set, Index j) {
        const Index i = sets.At(set, j);
        const float gained = dy[i] * (gain != nullptr ? gain[sets.around().MiddleOf(i)] : 1);
        return Pair{gained, gained * normal[i]};
      },
      [=] DOPPIO_DEVICE(Index set, Pair sums) {
        corrections[set] = {sums.first / length, sums.second / length};
      });
  const Reals dx = m.reals_out();
  Map(m.stream, sets.around().count(), [=] DOPPIO_DEVICE(Index i) {
    const Index set = sets.SetOf(i);
    const float gained = dy[i] * (gain != nullptr ? gain[sets.around().MiddleOf(i)] : 1);
    const float direct = gained - corrections[set].first - normal[i] * corrections[set].second;
    dx.Set(i, direct * normal.moments[set].second);
  });
}

Kernel MakeKernel(const ops::SampleNormGrad& op, const KernelRequest& request) {
  using Op = ops::SampleNormGrad;
  const NormSets sets(op.forward, request.in(0));
  return {[sets](const Operands& m) {
            const Standardized normal = Standardize(m, sets, m.reals_in(Op::kX));
            const Reals dy = m.reals_in(Op::kDy);
            // The sums come first, since dx may replace dy.
            if (m.out(1) != nullptr || m.out(2) != nullptr) SumByChannel(m, normal, dy);
            if (m.out() != nullptr) PassToImages(m, normal, dy);
          },
          sets.workspace_floats()};
}
DOPPIO_REGISTER_CUDA_KERNEL(SampleNormGrad);

}  // namespace
}  // namespace doppio::cuda
