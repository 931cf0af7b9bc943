// The weights' gradient as a matrix product: transposed patches times dy, summed over blocks of
// pixels. With bfloat16, two blocks go at once, and each word has a pixel of both.

#include <vector>

#include "device/cpu/tuned/convolution_parts.h"
#include "device/cpu/tuned/patch_walk.h"

namespace doppio::tuned {
namespace {

class WeightGradient {
 public:
  explicit WeightGradient(const ConvolutionTask& task)
      : task_(task),
        depth_(task.taps() * task.x[1]),
        filters_(task.y[1]),
        width_(task.simd->gemm.panel_width(filters_)),
        walk_(task, WalksOf(task, 2)[0], WalksOf(task, 3)[0],
              std::min(kBlockPixels, CeilDiv(pixels(), task.word_elements())),
              SplitOfPixels().block_parts() * task.word_elements()),
        split_(SplitOfPixels().InBlocks(CeilDiv(walk_.blocks(), task.word_elements()))),
        sum_rows_(EvenlySpaced(depth_, width_)),
        panel_floats_(RoundUp(depth_ * width_, 16)),
        sums_floats_(CeilDiv(filters_, width_) * panel_floats_),
        dy_floats_(packs_dy() ? RoundUp(walk_.most_pixels() * split_.most_channels(), 16) : 0),
        bias_(task, split_.block_parts(), ScratchOf(split_.parts())) {
    for (int64_t tap = 0; tap < task.taps(); ++tap) {
      const int64_t across = task.window.columns.size;
      for (int64_t c = 0; c < task.x[1]; ++c) {
        values_.push_back(walk_.TapOffset(tap / across, tap % across) + c * task.word_elements());
      }
    }
    for (int64_t c = 0; c < task.x[1]; ++c) {
      for (int64_t tap = 0; tap < task.taps(); ++tap) {
        blob_rows_.push_back((tap * task.x[1] + c) * width_);
      }
    }
    const std::vector<int64_t> patches = walk_.PatchOffsets();
    is_one_run_ = patches == EvenlySpaced(std::ssize(patches), walk_.patch_step());
    for (size_t i = 0; i < patches.size(); i += walk_.columns().count) runs_.push_back(patches[i]);
  }

  int64_t workspace_floats() const { return bias_.workspace_end(); }

  void operator()(const ConvolutionOperands& m) const {
    split_.Run([&](int part, Share steps, Share filters) {
      const Share rows = split_.RowsOf(part);
      if (rows.begin == 0) bias_.Start(m, steps.part, filters);
      for (int64_t step = steps.begin; step < steps.end; ++step) {
        AddBlocks(m, step, steps, filters, rows, m.workspace + ScratchOf(part));
      }
    });
    if (!m.last_slice) return;
    // So many inputs fill a cache line of a filter.
    const int64_t grain = CeilDiv(16, task_.taps());
    ForEachPanelPiece(task_.threads, CeilDiv(filters_, width_), task_.x[1], grain,
                      [&](int64_t panel, Share inputs) { Finish(m, panel, inputs); });
  }

 private:
  // A block needs enough pixels to pay for reading and writing the sums, but few enough for a panel
  // of dy to stay in cache.
  static constexpr int64_t kBlockPixels = 196;

  int64_t pixels() const { return task_.y.Count() / filters_; }

  // Threads that share the pixels each write sums of their own, which must then be read and added.
  // Those that share the filters or the patches' rows read the same images.
  WorkSplit SplitOfPixels() const {
    const auto inputs = static_cast<double>(task_.x[1]);
    const auto cycles = [&](const WorkSplit::Load& load) {
      const double sums = load.rows * load.channels;
      const double source = task_.taps() == 1 ? load.rows : inputs;
      return load.blocks * sums / (2.0 * task_.simd->lanes) +
             kFetchCycles * (load.blocks * (source + 2 * load.channels) + 3 * sums);
    };
    return {task_.threads, {pixels()}, {filters_, width_}, {depth_, 16}, cycles};
  }

  // Adds the threads' sums for some inputs of a panel, and writes them in the blob's order.
  void Finish(const ConvolutionOperands& m, int64_t panel, Share inputs) const {
    float* sums = m.workspace + panel * panel_floats_;
    const Share filters{panel * width_, std::min((panel + 1) * width_, filters_)};
    const int64_t taps = task_.taps();
    for (int64_t tap = 0; tap < taps; ++tap) {
      AddParts(*task_.floats, sums + (tap * task_.x[1] + inputs.begin) * width_,
               inputs.size() * width_, split_.block_parts(), sums_floats_);
    }
    task_.floats->packing.transpose({.rows = inputs.size() * taps,
                                     .columns = filters.size(),
                                     .source_rows = blob_rows_.data() + inputs.begin * taps,
                                     .target_step = depth_},
                                    sums, m.weights + filters.begin * depth_ + inputs.begin * taps);
    if (inputs.begin == 0) bias_.Finish(m, filters);
  }

  // Images of floats that are exactly one panel wide need no packing.
  bool packs_dy() const {
    return task_.word_elements() == 2 || task_.y_step != width_ || filters_ != width_;
  }

  int64_t ScratchOf(int part) const {
    return split_.block_parts() * sums_floats_ + part * (dy_floats_ + walk_.stage_floats());
  }

  // Returns dy as panels of [pixel][width].
  const float* PackDy(const Images& dy, Share first, Share second, Share filters,
                      float* panels) const {
    if (!packs_dy()) return static_cast<const float*>(dy.From(first.begin).data);
    const int64_t both = std::min(first.size(), second.size());
    const int64_t most = std::max(first.size(), second.size());
    for (int64_t filter = filters.begin; filter < filters.end; filter += width_) {
      float* panel = panels + (filter - filters.begin) * most;
      const auto pair = [&](int64_t begin, int64_t end) {
        const auto from = [&](Share pixels) {
          return begin < pixels.size() ? dy.From(pixels.begin + begin, filter).data : nullptr;
        };
        task_.simd->packing.pair(end - begin, std::min(width_, filters.end - filter),
                                 {from(first), dy.step}, from(second),
                                 {panel + begin * width_, width_});
      };
      pair(0, both);
      pair(both, most);
    }
    return panels;
  }

  void AddStep(Prefetch& prefetch, const ConvolutionOperands& m, int64_t step, Share filters,
               Share rows) const {
    for (int64_t i = 0; i < task_.word_elements(); ++i) {
      const PatchWalk::Block block = walk_.block(step * task_.word_elements() + i);
      if (task_.taps() == 1 && rows.size() < depth_) {
        prefetch.AddChannels(m.source, rows, walk_.SourcePixels(block));
      } else {
        prefetch.Add(m.source, task_.x[1], walk_.SourcePixels(block));
      }
      if (filters.size() < filters_) {
        prefetch.AddChannels(m.result, filters, walk_.ResultPixels(block));
      } else {
        prefetch.Add(m.result, filters_, walk_.ResultPixels(block));
      }
    }
  }

  void AddBlocks(const ConvolutionOperands& m, int64_t step, Share steps, Share filters, Share rows,
                 float* scratch) const {
    // With this many rows at a time, their patches stay in L2 from panel to panel.
    constexpr int64_t kRows = 288;
    const bool paired = task_.word_elements() == 2;
    const PatchWalk::Block first = walk_.block(step * task_.word_elements());
    const PatchWalk::Block second = paired ? walk_.block(2 * step + 1) : PatchWalk::Block{};
    const int64_t words = std::max(walk_.PixelsOf(first), walk_.PixelsOf(second));
    const int64_t run_words = is_one_run_ ? words : walk_.columns().count;
    Prefetch prefetch;
    prefetch.AddUpcoming(m, {step, step + 1}, steps.end);
    if (step + 1 < steps.end) AddStep(prefetch, m, step + 1, filters, rows);
    simd::Product product{
        .columns = RoundUp(filters.size(), task_.simd->lanes),
        .panel_width = width_,
        .a = walk_.Source(m.source, first, second, scratch + dy_floats_),
        .a_runs = runs_.data(),
        .runs = words / run_words,
        .run_words = run_words,
        .a_step = walk_.patch_step(),
        .b = PackDy(m.result, walk_.ResultPixels(first), walk_.ResultPixels(second), filters,
                    scratch),
        .b_depth_step = width_,
        .b_panel_step = words * width_,
        .c = m.workspace + steps.part * sums_floats_ + filters.begin / width_ * panel_floats_,
        .c_panel_step = panel_floats_,
        .c_is_cold = sums_floats_ > (32 << 10),
        .lookahead = prefetch.Over(rows.size(), CeilDiv(filters.size(), width_), words)};
    if (step > steps.begin || !m.first_slice) product.epilogue.addend = product.c;
    if (rows.begin == 0) {
      bias_.Add(m, steps.part, walk_.ResultPixels(first), filters);
      bias_.Add(m, steps.part, walk_.ResultPixels(second), filters);
    }
    for (int64_t row = rows.begin; row < rows.end; row += kRows) {
      product.rows = std::min(kRows, rows.end - row);
      product.a_rows = values_.data() + row;
      product.c_rows = sum_rows_.data() + row;
      task_.simd->gemm.multiply_to_floats(product);
    }
  }

  ConvolutionTask task_;
  int64_t depth_;  // The number of values in a patch.
  int64_t filters_;
  int64_t width_;
  PatchWalk walk_;
  WorkSplit split_;
  std::vector<int64_t> values_;     // Where each value lies in its patch.
  std::vector<int64_t> sum_rows_;   // Where each value's sums lie in a panel.
  std::vector<int64_t> blob_rows_;  // As sum_rows_, but in the order of a filter's weights.
  std::vector<int64_t> runs_;       // Where each row of a block's patches starts.
  bool is_one_run_ = false;
  int64_t panel_floats_;
  int64_t sums_floats_;
  int64_t dy_floats_;
  BiasGradient bias_;
};

}  // namespace

Algorithm GemmWeightGradient(const ConvolutionTask& task) {
  return AlgorithmOf(WeightGradient(task), "gemm");
}

}  // namespace doppio::tuned
