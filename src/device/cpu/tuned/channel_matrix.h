#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "device/cpu/tuned/images.h"
#include "graph/ops/activations.h"

namespace doppio::tuned {

inline simd::Function FunctionOf(const ops::Activation& op) { return {op.kind, op.a, op.b, op.c}; }

// The operands of an op by channel, seen as [rows][channels].
class ChannelMatrix {
 public:
  // Returns nothing unless the channels are innermost in memory.
  static std::optional<ChannelMatrix> Of(const KernelRequest& request, int axis = 1, int axes = 1) {
    const Extents extents = request.in(0).Around(axis, axes);
    if (extents.inner != 1) return std::nullopt;
    return ChannelMatrix(request, extents);
  }

  int64_t samples() const { return samples_; }
  int64_t rows() const { return rows_; }
  int64_t channels() const { return channels_; }
  const simd::Kernels& simd() const { return *simd_; }
  const simd::ChannelKernels& kernels() const { return simd_->channels; }

  simd::Rows In(const Operands& m, size_t index, int64_t row) const {
    return index < inputs_.size() ? inputs_[index].On(m.in(index)).From(row) : simd::Rows{};
  }
  simd::Rows Out(const Operands& m, int64_t row) const { return output_.On(m.out()).From(row); }

  // Workspace: a few vectors by channel for the caller, then each thread's sums.
  float* Scratch(const Operands& m, int index) const { return m.workspace + index * step_; }

  template <typename Run>
  Kernel MakeKernel(Run run) const {
    return {[matrix = *this, run](const Operands& m) { run(matrix, m); },
            (kScratchVectors + kVectorsPerThread * threads_) * step_, simd_->name};
  }

  struct Totals {
    const double* firsts;
    const double* seconds;
  };

  // Calls add(row, rows, firsts, seconds) on blocks of `rows`, which adds in floats, and adds the
  // blocks in doubles. It goes from the last stretch of blocks to the first: the step before has
  // left the end in cache, and the next pass needs the start. It runs on the calling thread.
  // Unless it `starts`, it goes on from the totals of the last call.
  template <typename Add>
  Totals SumOf(const Operands& m, Share rows, Add add, bool starts = true) const {
    constexpr int64_t kBlockRows = 256;
    constexpr int64_t kStretchElements = 64 << 10;
    float* block = BlockOf(m, rows.part);
    double* totals = TotalsOf(m, rows.part);
    if (starts) std::fill_n(totals, 2 * step_, 0.0);
    const int64_t stretch = RoundUp(CeilDiv(kStretchElements, channels_), kBlockRows);
    for (int64_t end = rows.end; end > rows.begin; end -= stretch) {
      for (int64_t row = std::max(end - stretch, rows.begin); row < end; row += kBlockRows) {
        std::fill_n(block, 2 * step_, 0.0F);
        add(row, std::min(kBlockRows, end - row), block, block + step_);
#pragma omp simd
        for (int64_t i = 0; i < 2 * step_; ++i) totals[i] += block[i];
      }
    }
    return {totals, totals + step_};
  }

  // The same over all rows, on all threads.
  template <typename Add>
  Totals Sum(const Operands& m, Add add) const {
    const int parts = static_cast<int>(std::min<int64_t>(threads_, CeilDiv(rows_, grain_)));
    ForEachPart(parts, [&](int part) { SumOf(m, ShareOf(rows_, parts, part), add); });
    double* totals = TotalsOf(m, 0);
    const int64_t grain = RoundUp(CeilDiv(kElementGrain / 2, std::max(parts, 1)), 8);
    ParallelFor(threads_, 2 * step_, grain, [&](Share share) {
      for (int part = 1; part < parts; ++part) {
        const double* terms = TotalsOf(m, part);
#pragma omp simd
        for (int64_t i = share.begin; i < share.end; ++i) totals[i] += terms[i];
      }
    });
    return {totals, totals + step_};
  }

  // The same over all of a lane's slices so far.
  template <typename Add>
  Totals SumOverSlices(const Operands& m, Add add) const {
    return m.first_slice ? Sum(m, add) : SumOf(m, {0, rows_}, add, /*starts=*/false);
  }

  // Calls body(sample, its rows) on all threads. The rows' part is the thread's.
  template <typename Body>
  void ForEachSample(Body body) const {
    const int64_t pixels = rows_ / samples_;
    ParallelFor(threads_, samples_, CeilDiv(grain_, pixels), [&](Share share) {
      for (int64_t n = share.begin; n < share.end; ++n) {
        body(n, Share{n * pixels, (n + 1) * pixels, share.part});
      }
    });
  }

  // Returns the `add` for the sums of the first input, and of its products with the second if there
  // is one.
  auto ProductsAdder(const Operands& m, const simd::ChannelMap& forward = {}) const {
    return [this, &m, forward](int64_t row, int64_t rows, float* sums, float* products) {
      kernels().add_products(forward, rows, channels_, In(m, 0, row), In(m, 1, row), {}, sums,
                             products);
    };
  }

  template <typename Body>
  void ForEachShare(Body body) const {
    ParallelFor(threads_, rows_, grain_, body);
  }

  // Maps the first input to the output, and adds input `addend` if there is one.
  void Apply(const Operands& m, const simd::ChannelMap& map, size_t addend) const {
    ForEachShare([&](Share rows) {
      kernels().apply(map, rows.size(), channels_, In(m, 0, rows.begin), In(m, addend, rows.begin),
                      Out(m, rows.begin));
    });
  }

 private:
  static constexpr int kScratchVectors = 3;
  static constexpr int kVectorsPerThread = 6;  // Two vectors of floats, and two of doubles.

  float* BlockOf(const Operands& m, int part) const {
    return Scratch(m, kScratchVectors + kVectorsPerThread * part);
  }
  double* TotalsOf(const Operands& m, int part) const {
    return reinterpret_cast<double*>(BlockOf(m, part) + 2 * step_);
  }

  ChannelMatrix(const KernelRequest& request, const Extents& extents)
      : simd_(&request.simd_for(request.in(0))),
        threads_(request.threads()),
        samples_(request.in(0).shape.rank() > 0 ? request.in(0).shape[0] : 1),
        rows_(extents.outer),
        channels_(extents.middle),
        step_(RoundUp(channels_, 16)),
        grain_(CeilDiv(kElementGrain, channels_)) {
    const auto rows_of = [&](ValueId value) {
      const int64_t pitch = value == kNoValue ? 0 : request.graph.spec(value).pitch;
      return Images{nullptr, pitch != 0 ? pitch : channels_, simd_->element_bytes};
    };
    for (const ValueId input : request.node.inputs) inputs_.push_back(rows_of(input));
    output_ = rows_of(request.node.outputs[0]);
  }

  const simd::Kernels* simd_;
  int threads_;
  int64_t samples_;
  int64_t rows_;
  int64_t channels_;
  int64_t step_;
  int64_t grain_;
  std::vector<Images> inputs_;
  Images output_;
};

template <typename Run>
std::optional<Kernel> KernelOn(const std::optional<ChannelMatrix>& matrix, Run run) {
  return matrix ? std::optional(matrix->MakeKernel(run)) : std::nullopt;
}

}  // namespace doppio::tuned
