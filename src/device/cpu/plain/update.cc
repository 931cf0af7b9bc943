#include "graph/ops/update.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>
#include <numeric>
#include <span>
#include <vector>

#include "device/cpu/kernel_registry.h"
#include "device/cpu/plain/muon.h"
#include "device/formulas.h"
#include "device/update_step.h"

namespace doppio::plain {
namespace {

// Norms are summed over slices that are cut by the ranges' sizes alone, so that the number of
// ranks and threads cannot change them. A slice is short enough for sums in floats, and long enough
// to hide a call.
constexpr int64_t kNormSliceFloats = 4096;

std::vector<Range> NormSlicesOf(Range range) {
  std::vector<Range> slices;
  for (int64_t begin = range.begin; begin < range.end(); begin += kNormSliceFloats) {
    slices.push_back({begin, std::min(kNormSliceFloats, range.end() - begin)});
  }
  return slices;
}

// The kernel of a SolverUpdate. If a rule measures blobs, a first pass sums their squares. The
// workspace holds the slices' sums, and then each segment's rate. Muon's matrices use it
// afterwards.
class SolverUpdater {
 public:
  SolverUpdater(const ops::SolverUpdate& op, const KernelRequest& request)
      : op_(op),
        kernels_(request.simd().update),
        floats_(request.in(0).count()),
        threads_(request.threads()) {
    for (size_t index = 0; index < op.segments.size(); ++index) {
      const Segment& segment = op.segments[index];
      if (IsMatrix(segment)) {
        matrices_.push_back({index, MuonMatrix(MuonShape(segment), kernels_, threads_)});
        total_cost_ += matrices_.back().muon.cost();
      }
      if (!MeasuresBlobs(op.rules[segment.rule])) continue;
      for (const Range slice : NormSlicesOf(segment.range)) slices_.push_back({index, slice});
    }
  }

  int64_t workspace_floats() const {
    int64_t floats = slices_.empty() ? 0 : sums_floats() + std::ssize(op_.segments);
    for (const Matrix& matrix : matrices_)
      floats = std::max(floats, matrix.muon.workspace_floats());
    return floats;
  }

  void operator()(const Operands& m) const {
    if (std::isnan(*m.in(2))) return;
    const float* rates = slices_.empty() ? nullptr : MeasureRates(m);
    ForEachOwnRange(m, [&](const Segment& segment, Range range) {
      if (IsMatrix(segment)) return;
      simd::WeightUpdate update = UpdateAt(m, segment, range.begin);
      if (MeasuresBlobs(update.rule)) update.rate = rates[&segment - op_.segments.data()];
      kernels_.apply(range.count, update);
    });
    if (!matrices_.empty()) UpdateMatrices(m);
    if (op_.average_depth == 0) return;
    float* average = m.in_place(3) + op_.average_depth * floats_;
    ForEachOwnRange(m, [&](const Segment& /*segment*/, Range range) {
      kernels_.move_average(range.count, m.in(0) + range.begin, m.state.average_share,
                            average + range.begin);
    });
  }

 private:
  using Segment = ops::SolverUpdate::Segment;
  struct Slice {
    size_t segment;
    Range range;
  };
  struct Matrix {
    size_t segment;
    MuonMatrix muon;
  };

  bool IsMatrix(const Segment& segment) const {
    return op_.rules[segment.rule].kind == UpdateRule::Kind::kMuon && segment.range.count > 0;
  }

  // Calls body(segment, range) for this rank's floats. Each rank and thread takes an even part of
  // the flat buffer, so that large and small parameters make one parallel loop.
  template <typename Body>
  void ForEachOwnRange(const Operands& m, const Body& body) const {
    const Share own = m.host.OfFlatBuffer(floats_);
    ParallelFor(threads_, own.size(), kElementGrain, [&](Share share) {
      for (const Segment& segment : op_.segments) {
        const int64_t begin = std::max(segment.range.begin, own.begin + share.begin);
        const int64_t end = std::min(segment.range.end(), own.begin + share.end);
        if (begin < end) body(segment, Range{begin, end - begin});
      }
    });
  }

  // The matrices' costs lie end to end, and a rank takes those whose middle is in its part of them.
  void UpdateMatrices(const Operands& m) const {
    constexpr int64_t kTicks = 1 << 20;
    const Share own = m.host.Of(kTicks);
    m.host.Barrier();  // A matrix may lie in other ranks' parts of the flat buffers.
    double before = 0;
    for (const auto& [index, muon] : matrices_) {
      const auto middle = std::min(
          kTicks - 1, static_cast<int64_t>((before + muon.cost() / 2) / total_cost_ * kTicks));
      before += muon.cost();
      if (middle < own.begin || middle >= own.end) continue;
      const Segment& segment = op_.segments[index];
      muon.Update(UpdateAt(m, segment, segment.range.begin), m.workspace);
    }
    m.host.Barrier();
  }

  int64_t sums_floats() const { return slices_.size() * sizeof(simd::BlobSquares) / sizeof(float); }

  simd::WeightUpdate UpdateAt(const Operands& m, const Segment& segment, int64_t begin) const {
    const UpdateRule& rule = op_.rules[segment.rule];
    const RuleStep step = m.state.OfRule(segment.rule);
    float* history = m.in_place(3) + begin;
    return {.rule = rule,
            .corrections = step.corrections,
            .rate = step.rate * segment.lr_mult,
            .decay = rule.weight_decay * segment.decay_mult,
            .gradient_scale = GradientScale(rule.clip_norm, *m.in(2), m.state.shards),
            .has_gradient = segment.has_gradient,
            .weights = m.in_place(0) + begin,
            .gradients = m.in_place(1) + begin,
            .history = history,
            .second_history = HistoryDepth(rule.kind) == 2 ? history + floats_ : nullptr};
  }

  const float* MeasureRates(const Operands& m) const {
    const std::span sums(reinterpret_cast<simd::BlobSquares*>(m.workspace), slices_.size());
    m.host.Barrier();  // A slice may lie in another rank's part of the flat buffers.
    m.host.AllGather(sums, threads_, kElementGrain / kNormSliceFloats, [&](int64_t i) {
      const auto& [segment, range] = slices_[i];
      return kernels_.measure(range.count, UpdateAt(m, op_.segments[segment], range.begin));
    });
    float* rates = m.workspace + sums_floats();
    size_t slice = 0;
    for (size_t index = 0; index < op_.segments.size(); ++index) {
      simd::BlobSquares total;
      for (; slice < slices_.size() && slices_[slice].segment == index; ++slice) {
        total.weights += sums[slice].weights;
        total.direction += sums[slice].direction;
      }
      const Segment& segment = op_.segments[index];
      rates[index] = RateOfBlob(op_.rules[segment.rule], m.state.OfRule(segment.rule).rate,
                                segment.lr_mult, static_cast<float>(std::sqrt(total.weights)),
                                static_cast<float>(std::sqrt(total.direction)));
    }
    return rates;
  }

  const ops::SolverUpdate& op_;
  const simd::UpdateKernels& kernels_;
  int64_t floats_;
  int threads_;
  std::vector<Slice> slices_;
  std::vector<Matrix> matrices_;
  double total_cost_ = 0;
};

Kernel MakeKernel(const ops::ShardShare& op, const KernelRequest& request) {
  return {[op, count = request.out().count()](const Operands& m) {
    const float factor = op.weight * PowerOf(op.decay, m.state.shards - 1 - m.state.shard);
    for (int64_t i = 0; i < count; ++i) m.out()[i] = factor * m.in(0)[i];
  }};
}
DOPPIO_REGISTER_KERNEL(kPlain, ShardShare);

Kernel MakeKernel(const ops::AddShard& op, const KernelRequest& request) {
  return {[op, &simd = request.simd(), threads = request.threads()](const Operands& m) {
            if (m.state.first_on_rank && m.state.last_on_rank) return;
            ParallelFor(threads, op.range.count, kElementGrain, [&](Share share) {
              float* shard = m.in_place(0) + op.range.begin + share.begin;
              float* sums = m.in_place(1) + op.range.begin + share.begin;
              simd.elementwise.combine(share.size(), shard, 1,
                                       m.state.first_on_rank ? nullptr : sums, 1, false,
                                       m.state.last_on_rank ? shard : sums);
            });
          },
          0, request.simd().name};
}
DOPPIO_REGISTER_KERNEL(kPlain, AddShard);

Kernel MakeKernel(const ops::GradientNorm& op, const KernelRequest& request) {
  std::vector<Range> slices;
  for (const Range range : op.measured) {
    std::ranges::copy(NormSlicesOf(range), std::back_inserter(slices));
  }
  return {[op, slices, threads = request.threads(), &simd = request.simd()](const Operands& m) {
            const std::span sums(reinterpret_cast<double*>(m.workspace), slices.size());
            m.host.AllGather(sums, threads, kElementGrain / kNormSliceFloats, [&](int64_t i) {
              return simd.update.sum_of_squares(slices[i].count, m.in(0) + slices[i].begin);
            });
            const auto norm =
                static_cast<float>(std::sqrt(std::accumulate(sums.begin(), sums.end(), 0.0)));
            const auto is_finite = [](float value) { return std::isfinite(value); };
            const bool finite =
                is_finite(norm) && std::ranges::all_of(op.checked, [&](Range range) {
                  return std::all_of(m.in(0) + range.begin, m.in(0) + range.end(), is_finite);
                });
            *m.out() = finite ? norm : std::numeric_limits<float>::quiet_NaN();
          },
          2 * std::ssize(slices), request.simd().name};
}
DOPPIO_REGISTER_KERNEL(kPlain, GradientNorm);

Kernel MakeKernel(const ops::RunningSumUpdate& op, const KernelRequest& request) {
  return {[op, floats = request.in(0).count()](const Operands& m) {
    if (std::isnan(*m.in(2))) return;
    const Share own = m.host.OfFlatBuffer(floats);
    for (const auto& [range, decay] : op.segments) {
      const float kept = PowerOf(decay, m.state.shards);
      for (int64_t i = std::max(range.begin, own.begin); i < std::min(range.end(), own.end); ++i) {
        m.in_place(0)[i] = kept * m.in(0)[i] + m.in(1)[i];
      }
    }
  }};
}
DOPPIO_REGISTER_KERNEL(kPlain, RunningSumUpdate);

Kernel MakeKernel(const ops::SolverUpdate& op, const KernelRequest& request) {
  const SolverUpdater updater(op, request);
  return {updater, updater.workspace_floats(), request.simd().name};
}
DOPPIO_REGISTER_KERNEL(kPlain, SolverUpdate);

}  // namespace
}  // namespace doppio::plain
