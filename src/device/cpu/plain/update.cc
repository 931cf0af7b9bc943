#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "device/cpu/plain/kernels.h"
#include "device/formulas.h"

namespace doppio::plain {
namespace {

// Gives each thread an even part of a flat buffer, and calls visit(segment, Range, part) for the
// pieces of the segments there. Large and small parameters so make one parallel loop.
template <typename Segment, typename RangeOf, typename Visit>
void ForEachPiece(int threads, int64_t floats, const std::vector<Segment>& segments,
                  RangeOf range_of, Visit visit) {
  ParallelFor(threads, floats, kElementGrain, [&](Share share) {
    for (const Segment& segment : segments) {
      const Range& range = std::invoke(range_of, segment);
      const int64_t begin = std::max(range.begin, share.begin);
      const int64_t end = std::min(range.end(), share.end);
      if (begin < end) visit(segment, Range{begin, end - begin}, share.part);
    }
  });
}

}  // namespace

Kernel MakeKernel(const ops::ShardShare& op, const KernelRequest& request) {
  return {[op, count = request.out().count()](const Operands& m) {
    const float factor = op.weight * PowerOf(op.decay, m.state.shards - 1 - m.state.shard);
    for (int64_t i = 0; i < count; ++i) m.out()[i] = factor * m.in(0)[i];
  }};
}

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

Kernel MakeKernel(const ops::GradientNorm& op, const KernelRequest& request) {
  const int threads = request.threads();
  return {[op, threads, &simd = request.simd(), floats = request.in(0).count()](const Operands& m) {
            const std::span sums(reinterpret_cast<double*>(m.workspace), threads);
            std::ranges::fill(sums, 0);
            ForEachPiece(threads, floats, op.measured, std::identity{},
                         [&](const Range&, Range piece, int part) {
                           sums[part] +=
                               simd.elementwise.sum_of_squares(piece.count, m.in(0) + piece.begin);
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
          2 * threads, request.simd().name};
}

Kernel MakeKernel(const ops::RunningSumUpdate& op, const KernelRequest& /*request*/) {
  return {[op](const Operands& m) {
    if (std::isnan(*m.in(2))) return;
    for (const auto& [range, decay] : op.segments) {
      const float kept = PowerOf(decay, m.state.shards);
      for (int64_t i = range.begin; i < range.end(); ++i) {
        m.in_place(0)[i] = kept * m.in(0)[i] + m.in(1)[i];
      }
    }
  }};
}

Kernel MakeKernel(const ops::SolverUpdate& op, const KernelRequest& request) {
  using Segment = ops::SolverUpdate::Segment;
  return {
      [op, &simd = request.simd(), floats = request.in(0).count(),
       threads = request.threads()](const Operands& m) {
        const float norm = *m.in(2);
        if (std::isnan(norm)) return;
        const UpdateRule& rule = op.rule;
        ForEachPiece(
            threads, floats, op.segments, &Segment::range,
            [&](const Segment& segment, Range piece, int /*part*/) {
              float* history = m.in_place(3) + piece.begin;
              simd.update.apply(
                  piece.count,
                  {.rule = rule,
                   .rate = m.state.rate * segment.lr_mult,
                   .decay = rule.weight_decay * segment.decay_mult,
                   .gradient_scale = GradientScale(rule.clip_norm, norm, m.state.shards),
                   .has_gradient = segment.has_gradient,
                   .weights = m.in_place(0) + piece.begin,
                   .gradients = m.in_place(1) + piece.begin,
                   .history = history,
                   .second_history = HistoryDepth(rule.kind) == 2 ? history + floats : nullptr});
            });
      },
      0, request.simd().name};
}

}  // namespace doppio::plain
