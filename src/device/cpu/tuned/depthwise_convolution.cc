// Convolution with one filter for each channel, in all three passes.

#include <vector>

#include "device/cpu/tuned/convolution_parts.h"

namespace doppio::tuned {
namespace {

// Which source positions and taps each position of the result takes, along one axis.
class Links {
 public:
  Links(const ConvolutionTask& task, int axis, int64_t source_step, int64_t tap_step) {
    const WindowAxis& window = axis == 2 ? task.window.rows : task.window.columns;
    for (int64_t position = 0; position < task.result()[axis]; ++position) {
      for (int64_t tap = 0; tap < window.size; ++tap) {
        const int64_t shift = tap * window.dilation - window.pad;
        if (task.backward() && (position - shift) % window.stride != 0) continue;
        const int64_t source =
            task.backward() ? (position - shift) / window.stride : position * window.stride + shift;
        if (source < 0 || source >= task.source()[axis]) continue;
        links_.push_back({source * source_step, tap * tap_step});
      }
      starts_.push_back(std::ssize(links_));
    }
  }

  simd::AxisLinks table() const { return {std::ssize(starts_) - 1, starts_.data(), links_.data()}; }

 private:
  std::vector<int64_t> starts_ = {0};
  std::vector<simd::AxisLinks::Link> links_;
};

// The workspace has the filters as [tap][channel], or each thread's sums for them: of all rows so
// far, and of the last few, which keeps the rounding errors low.
class DepthwiseKernel {
 public:
  explicit DepthwiseKernel(const ConvolutionTask& task)
      : task_(task),
        channels_(task.x[1]),
        tap_step_(RoundUp(channels_, 16)),
        filter_floats_(task.taps() * tap_step_),
        rows_(task, 2, task.source()[3] * task.source_step(), task.window.columns.size * tap_step_),
        columns_(task, 3, task.source_step(), tap_step_),
        result_rows_(task.result()[0] * task.result()[2]),
        parts_(static_cast<int>(std::min<int64_t>(task.threads, result_rows_))),
        bias_(task, parts_, 2 * filter_floats_ * parts_) {}

  int64_t workspace_floats() const { return bias_.workspace_end(); }

  std::vector<int64_t> packed_layout() const { return {task_.taps(), channels_, tap_step_}; }
  int64_t packed_floats() const { return filter_floats_; }
  void PackAll(const float* weights, float* packed) const {
    const int64_t taps = task_.taps();
    task_.floats->packing.transpose(
        {.rows = channels_, .columns = taps, .source_step = taps, .target_step = tap_step_},
        weights, packed);
  }

  void operator()(const ConvolutionOperands& m) const {
    const simd::Depthwise tables{
        channels_,           task_.source().CountFrom(2) * task_.source_step(),
        rows_.table(),       columns_.table(),
        task_.window.rows,   task_.window.columns,
        task_.backward(),    task_.source()[3],
        task_.source_step(), tap_step_};
    if (task_.pass == Pass::kWeightGradient) {
      ComputeWeightGradient(tables, m);
      return;
    }
    if (m.first_slice && m.packed == nullptr) PackAll(m.weights, m.workspace);
    const float* filters = m.packed != nullptr ? m.packed : m.workspace;
    ParallelFor(parts_, result_rows_, 1, [&](Share rows) {
      const int64_t width = task_.result()[3];
      const int64_t at_once = m.tail ? CeilDiv(kElementGrain, width * channels_) : rows.size();
      for (int64_t row = rows.begin; row < rows.end; row += at_once) {
        const int64_t end = std::min(row + at_once, rows.end);
        task_.simd->depthwise.convolve(tables, row, end, m.source.data, filters, m.epilogue,
                                       m.result.From(0));
        m.tail.Apply(m.result, {row * width, end * width}, {0, channels_});
      }
    });
  }

 private:
  void ComputeWeightGradient(const simd::Depthwise& tables, const ConvolutionOperands& m) const {
    const int64_t width = task_.y[3];
    const int64_t rows_at_once = CeilDiv(256, width);
    ParallelFor(parts_, result_rows_, 1, [&](Share rows) {
      float* totals = m.workspace + 2 * filter_floats_ * rows.part;
      float* sums = totals + filter_floats_;
      bias_.Start(m, rows.part, {0, channels_});
      if (m.first_slice) std::fill_n(totals, filter_floats_, 0.0F);
      for (int64_t row = rows.begin; row < rows.end; row += rows_at_once) {
        const int64_t end = std::min(row + rows_at_once, rows.end);
        std::fill_n(sums, filter_floats_, 0.0F);
        task_.simd->depthwise.add_filter_gradients(tables, row, end, m.source.data,
                                                   m.result.From(0), sums);
        AddParts(*task_.floats, totals, filter_floats_, 2, filter_floats_);
        bias_.Add(m, rows.part, {row * width, end * width}, {0, channels_});
      }
    });
    if (!m.last_slice) return;
    const int64_t grain = RoundUp(CeilDiv(kElementGrain, parts_ * task_.taps()), 16);
    ParallelFor(task_.threads, channels_, grain, [&](Share channels) { Finish(m, channels); });
  }

  // Adds the threads' sums for some channels, and writes them in the blob's order.
  void Finish(const ConvolutionOperands& m, Share channels) const {
    bias_.Finish(m, channels);
    float* sums = m.workspace + channels.begin;
    for (int64_t tap = 0; tap < task_.taps(); ++tap) {
      AddParts(*task_.floats, sums + tap * tap_step_, channels.size(), parts_, 2 * filter_floats_);
    }
    task_.floats->packing.transpose({.rows = task_.taps(),
                                     .columns = channels.size(),
                                     .source_step = tap_step_,
                                     .target_step = task_.taps()},
                                    sums, m.weights + channels.begin * task_.taps());
  }

  ConvolutionTask task_;
  int64_t channels_;
  int64_t tap_step_;
  int64_t filter_floats_;
  Links rows_;
  Links columns_;
  int64_t result_rows_;
  int parts_;
  BiasGradient bias_;
};

}  // namespace

Algorithm DepthwiseConvolution(const ConvolutionTask& task) {
  return AlgorithmOf(DepthwiseKernel(task), "depthwise");
}

}  // namespace doppio::tuned
