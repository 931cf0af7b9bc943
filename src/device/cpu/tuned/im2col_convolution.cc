// Convolution for few pixels and very many weights, as where a fully convolutional net has turned
// InnerProducts into convolutions. Reordering such weights would take longer than multiplying them.
// Layout:   the weights and their gradient stay the blob's matrix, [filter][depth], and pass
//           through the cache once. The patches are unrolled to match it: [pixel][channel][tap].
// Blocking: the depth is cut so that a block of all patches stays in L2 while the weights pass by.
// Zeros:    behind a ReLU and a Dropout most of dy is 0, and both gradients then skip those terms.
// Order:    one thread sums each element, in an order that the shapes and the threads decide.

#include <cstdlib>
#include <vector>

#include "device/cpu/tuned/convolution_parts.h"
#include "device/cpu/tuned/sparse_blocks.h"

namespace doppio::tuned {
namespace {

constexpr int64_t kPatchBlockFloats = 96 << 10;
constexpr int64_t kFirstRun = 0;

int64_t PixelsOf(const ConvolutionTask& task) { return task.y.Count() / task.y[1]; }

// The matrix of patches, and the cut of its depth into blocks.
class UnrolledPatches {
 public:
  explicit UnrolledPatches(const ConvolutionTask& task)
      : taps_(task.taps()), pixels_(PixelsOf(task)), depth_(taps_ * task.x[1]) {
    // Whole panels for any instruction set, and runs of weights that are long enough to stream.
    block_ = std::clamp<int64_t>(kPatchBlockFloats / pixels_ / 128, 1, 16) * 128;
    const auto& [down, across] = task.window;
    for (int64_t pixel = 0; pixel < pixels_; ++pixel) {
      const int64_t image = pixel / task.y.CountFrom(2);
      const int64_t top = pixel / task.y[3] % task.y[2] * down.stride - down.pad;
      const int64_t left = pixel % task.y[3] * across.stride - across.pad;
      for (int64_t tap = 0; tap < taps_; ++tap) {
        const int64_t row = top + tap / across.size * down.dilation;
        const int64_t column = left + tap % across.size * across.dilation;
        const bool inside = row >= 0 && row < task.x[2] && column >= 0 && column < task.x[3];
        sources_.push_back(inside ? (image * task.x[2] + row) * task.x[3] + column : kPadding);
      }
    }
  }

  int64_t pixels() const { return pixels_; }
  int64_t depth() const { return depth_; }
  int64_t block() const { return block_; }

  // Calls visit(Share) for each block of some of the depth.
  template <typename Visit>
  void ForEachBlock(int64_t begin, int64_t end, Visit visit) const {
    for (; begin < end; begin += block_) visit(Share{begin, std::min(begin + block_, end)});
  }

  // Copies a block of one pixel's patch out of the image.
  void Gather(const Images& x, int64_t pixel, Share block, float* patch) const {
    ForEachTap(x, pixel, block, [&](const float* channels, int64_t count, int64_t first) {
      if (channels == nullptr) {
        for (int64_t c = 0; c < count; ++c) patch[first + c * taps_] = 0;
      } else if (taps_ == 1) {
        std::copy_n(channels, count, patch);
      } else {
        for (int64_t c = 0; c < count; ++c) patch[first + c * taps_] = channels[c];
      }
    });
  }

  // Adds a block of one pixel's patch to the image.
  void Scatter(const float* patch, int64_t pixel, Share block, const Images& x) const {
    ForEachTap(x, pixel, block, [&](float* channels, int64_t count, int64_t first) {
      if (channels == nullptr) return;
      for (int64_t c = 0; c < count; ++c) channels[c] += patch[first + c * taps_];
    });
  }

 private:
  static constexpr int64_t kPadding = -1;

  // Calls visit(the tap's channels or null, how many the block has, the first one's place in it).
  template <typename Visit>
  void ForEachTap(const Images& x, int64_t pixel, Share block, Visit visit) const {
    const auto [begin, first_tap] = std::div(block.begin, taps_);
    const auto [end, last_tap] = std::div(block.end, taps_);
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const int64_t channel = begin + (tap < first_tap ? 1 : 0);
      const int64_t source = sources_[pixel * taps_ + tap];
      visit(source == kPadding ? nullptr : static_cast<float*>(x.From(source, channel).data),
            end + (tap < last_tap ? 1 : 0) - channel, channel * taps_ + tap - block.begin);
    }
  }

  int64_t taps_;
  int64_t pixels_;
  int64_t depth_;
  int64_t block_;
  std::vector<int64_t> sources_;  // For each pixel and tap, the pixel of x that it meets.
};

// A block as the second factor of a dense or a sparse product: [panel][row][width].
struct Panels {
  Panels(const simd::Kernels& kernels, bool for_sparse, int64_t rows, float* memory)
      : simd(kernels),
        width(for_sparse ? SparseBlocks::PanelWidth(kernels) : kernels.gemm.panel_width(128)),
        step(PaddedStep(rows * width)),
        data(memory) {}

  // Panels have 8 columns at least, and a cache line of padding at most, with another for rounding.
  static int64_t MostFloats(int64_t rows, int64_t columns) { return (rows + 4) * columns; }

  void SetRow(int64_t row, float* values, int64_t count) const {
    const int64_t whole = count / width;
    float* first = data + row * width;
    simd.packing.copy(whole, width, {values, width}, {first, step});
    std::copy_n(values + whole * width, count % width, first + whole * step);
  }

  const simd::Kernels& simd;
  int64_t width;
  int64_t step;
  float* data;
};

// Transposed y = weights x transposed patches, so the vectors go across the pixels. The workspace
// has all patches, the sums, and each thread's block.
class Im2colForward {
 public:
  explicit Im2colForward(const ConvolutionTask& task)
      : task_(task),
        patches_(task),
        width_(task.simd->gemm.panel_width(patches_.pixels())),
        panel_floats_(RoundUp(patches_.depth() * width_, 16)),
        sum_step_(RoundUp(patches_.pixels(), task.simd->lanes)),
        filter_rows_(EvenlySpaced(kFiltersAtOnce, patches_.depth())),
        sum_rows_(EvenlySpaced(kFiltersAtOnce, sum_step_)) {}

  int64_t workspace_floats() const { return ScratchOf(task_.threads); }

  void operator()(const ConvolutionOperands& m) const {
    ParallelFor(task_.threads, patches_.depth(), 16, [&](Share share) {
      patches_.ForEachBlock(share.begin, share.end, [&](Share block) {
        Unroll(m, block, m.workspace + ScratchOf(share.part));
      });
    });
    ParallelFor(task_.threads, task_.y[1], 2 * kFiltersAtOnce, [&](Share filters) {
      patches_.ForEachBlock(0, patches_.depth(), [&](Share block) { Multiply(m, filters, block); });
      const simd::Rows y = m.result.From(0, filters.begin);
      task_.simd->packing.transpose({.rows = filters.size(),
                                     .columns = patches_.pixels(),
                                     .source_step = sum_step_,
                                     .target_step = y.step},
                                    m.workspace + SumsOf(filters.begin),
                                    static_cast<float*>(y.data));
      const simd::Epilogue epilogue = Advanced(m.epilogue, 0, filters.begin);
      task_.simd->channels.apply(
          {.scale = epilogue.gain, .shift = epilogue.bias, .relu = epilogue.relu},
          patches_.pixels(), filters.size(), y,
          m.epilogue.addend != nullptr ? m.result.On(m.epilogue.addend).From(0, filters.begin)
                                       : simd::Rows{},
          y);
      m.tail.Apply(m.result, {0, patches_.pixels()}, filters);
    });
  }

 private:
  static constexpr int64_t kFiltersAtOnce = 24;  // Whole tiles, whichever height the product takes.

  int64_t SumsOf(int64_t filter) const {
    return CeilDiv(patches_.pixels(), width_) * panel_floats_ + filter * sum_step_;
  }
  int64_t scratch_step() const { return PaddedStep(patches_.block()); }
  int64_t ScratchOf(int part) const { return SumsOf(task_.y[1]) + part * width_ * scratch_step(); }

  void Unroll(const ConvolutionOperands& m, Share block, float* scratch) const {
    for (int64_t first = 0; first < patches_.pixels(); first += width_) {
      const int64_t count = std::min(width_, patches_.pixels() - first);
      for (int64_t i = 0; i < count; ++i) {
        patches_.Gather(m.source, first + i, block, scratch + i * scratch_step());
      }
      task_.simd->packing.transpose(
          {.rows = count,
           .columns = block.size(),
           .source_step = scratch_step(),
           .target_step = width_},
          scratch, m.workspace + first / width_ * panel_floats_ + block.begin * width_);
    }
  }

  void Multiply(const ConvolutionOperands& m, Share filters, Share block) const {
    for (int64_t filter = filters.begin; filter < filters.end; filter += kFiltersAtOnce) {
      float* sums = m.workspace + SumsOf(filter);
      task_.simd->gemm.multiply({.rows = std::min(kFiltersAtOnce, filters.end - filter),
                                 .columns = patches_.pixels(),
                                 .panel_width = width_,
                                 .a = m.weights + filter * patches_.depth() + block.begin,
                                 .a_rows = filter_rows_.data(),
                                 .a_runs = &kFirstRun,
                                 .runs = 1,
                                 .run_words = block.size(),
                                 .a_step = 1,
                                 .b = m.workspace + block.begin * width_,
                                 .b_depth_step = width_,
                                 .b_panel_step = panel_floats_,
                                 .c = sums,
                                 .c_rows = sum_rows_.data(),
                                 .c_panel_step = width_,
                                 .epilogue = {.addend = block.begin > 0 ? sums : nullptr},
                                 .c_is_cold = true});
    }
  }

  ConvolutionTask task_;
  UnrolledPatches patches_;
  int64_t width_;
  int64_t panel_floats_;
  int64_t sum_step_;
  std::vector<int64_t> filter_rows_;
  std::vector<int64_t> sum_rows_;
};

// The patches' gradient = dy x weights, which is then added to dx. Unlike a walk over dx, it spends
// nothing on the taps that fall outside dy. Each thread has some channels. The workspace has dy's
// sparse form, and for each thread a block of the patches and one of the weights.
class Im2colDataGradient {
 public:
  explicit Im2colDataGradient(const ConvolutionTask& task)
      : task_(task),
        patches_(task),
        dy_(*task.simd, CeilDiv(task.y[1], kFiltersAtOnce), patches_.pixels(), kFiltersAtOnce),
        patch_step_(PaddedStep(patches_.block())),
        dy_rows_(EvenlySpaced(patches_.pixels(), task.y_step)),
        patch_rows_(EvenlySpaced(patches_.pixels(), patch_step_)) {}

  int64_t workspace_floats() const { return ScratchOf(task_.threads); }

  void operator()(const ConvolutionOperands& m) const {
    ParallelFor(task_.threads, task_.y[1], kFiltersAtOnce, [&](Share filters) {
      for (int64_t first = filters.begin; first < filters.end; first += kFiltersAtOnce) {
        dy_.List(first / kFiltersAtOnce, m.source.From(0, first), patches_.pixels(),
                 std::min(kFiltersAtOnce, filters.end - first), m.workspace);
      }
    });
    const bool is_sparse = dy_.IsSparse(m.workspace);
    ParallelFor(task_.threads, task_.x[1], 16, [&](Share channels) {
      float* gradients = m.workspace + ScratchOf(channels.part);
      ForEachPixel(m, m.epilogue.addend, channels, [&](float* dx, const float* addend) {
        for (int64_t c = 0; c < channels.size(); ++c) dx[c] = addend != nullptr ? addend[c] : 0;
      });
      const int64_t taps = task_.taps();
      patches_.ForEachBlock(channels.begin * taps, channels.end * taps, [&](Share block) {
        Multiply(m, block, is_sparse, gradients);
        for (int64_t pixel = 0; pixel < patches_.pixels(); ++pixel) {
          patches_.Scatter(gradients + pixel * patch_step_, pixel, block, m.result);
        }
      });
      m.tail.Apply(m.result, {0, task_.x.Count() / task_.x[1]}, channels);
      if (m.epilogue.gate == nullptr) return;
      ForEachPixel(m, m.epilogue.gate, channels, [&](float* dx, const float* gate) {
        for (int64_t c = 0; c < channels.size(); ++c) dx[c] = gate[c] > 0 ? dx[c] : 0;
      });
    });
  }

 private:
  static constexpr int64_t kFiltersAtOnce = SparseBlocks::kMostDepth;

  int64_t ScratchOf(int part) const {
    return dy_.floats() + part * (patches_.pixels() * patch_step_ +
                                  Panels::MostFloats(kFiltersAtOnce, patches_.block()));
  }

  // Calls visit(dx, other) with some channels of each pixel. `other` is laid out like dx, or null.
  template <typename Visit>
  void ForEachPixel(const ConvolutionOperands& m, const void* other, Share channels,
                    Visit visit) const {
    const int64_t pixels = task_.x.Count() / task_.x[1];
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      const int64_t at = pixel * m.result.step + channels.begin;
      visit(static_cast<float*>(m.result.At(at)),
            other != nullptr ? static_cast<const float*>(other) + at : nullptr);
    }
  }

  void Multiply(const ConvolutionOperands& m, Share block, bool is_sparse, float* gradients) const {
    const int64_t pixels = patches_.pixels();
    const Panels panels(*task_.simd, is_sparse, kFiltersAtOnce, gradients + pixels * patch_step_);
    for (int64_t first = 0; first < task_.y[1]; first += kFiltersAtOnce) {
      const int64_t count = std::min(kFiltersAtOnce, task_.y[1] - first);
      float* weights = m.weights + first * patches_.depth() + block.begin;
      for (int64_t i = 0; i < count; ++i, weights += patches_.depth()) {
        panels.SetRow(i, weights, block.size());
      }
      Prefetch next;
      next.Add(weights, std::min(kFiltersAtOnce, task_.y[1] - first - count), block.size(),
               patches_.depth());
      const int64_t turns = CeilDiv(block.size(), panels.width);
      if (is_sparse) {
        dy_.Multiply(first / kFiltersAtOnce, m.workspace,
                     {.rows = pixels,
                      .columns = block.size(),
                      .b = panels.data,
                      .b_panel_step = panels.step,
                      .c = gradients,
                      .c_step = patch_step_,
                      .adds = first > 0,
                      .lookahead = next.OverSparse(pixels, turns)});
        continue;
      }
      task_.simd->gemm.multiply({.rows = pixels,
                                 .columns = block.size(),
                                 .panel_width = panels.width,
                                 .a = m.source.At(first),
                                 .a_rows = dy_rows_.data(),
                                 .a_runs = &kFirstRun,
                                 .runs = 1,
                                 .run_words = count,
                                 .a_step = 1,
                                 .b = panels.data,
                                 .b_depth_step = panels.width,
                                 .b_panel_step = panels.step,
                                 .c = gradients,
                                 .c_rows = patch_rows_.data(),
                                 .c_panel_step = panels.width,
                                 .epilogue = {.addend = first > 0 ? gradients : nullptr},
                                 .lookahead = next.Over(pixels, turns, count)});
    }
  }

  ConvolutionTask task_;
  UnrolledPatches patches_;
  SparseBlocks dy_;
  int64_t patch_step_;
  std::vector<int64_t> dy_rows_;
  std::vector<int64_t> patch_rows_;
};

// The weights' gradient = transposed dy x patches, stored straight into the blob. The workspace has
// the transposed dy in both forms, and for each thread one patch and a block of all.
class Im2colWeightGradient {
 public:
  explicit Im2colWeightGradient(const ConvolutionTask& task)
      : task_(task),
        patches_(task),
        runs_(CeilDiv(patches_.pixels(), SparseBlocks::kMostDepth)),
        dy_(*task.simd, CeilDiv(task.y[1], kSparseFilters) * runs_, kSparseFilters,
            CeilDiv(patches_.pixels(), runs_)),
        dy_rows_(EvenlySpaced(kDenseFilters, patches_.pixels())),
        filter_rows_(EvenlySpaced(kDenseFilters, patches_.depth())),
        bias_(task, 1, ScratchOf(task.threads)) {}

  int64_t workspace_floats() const { return bias_.workspace_end(); }

  void operator()(const ConvolutionOperands& m) const {
    const int64_t pixels = patches_.pixels();
    bias_.Start(m);
    ParallelFor(task_.threads, task_.y[1], kSparseFilters, [&](Share filters) {
      task_.simd->packing.transpose({.rows = pixels,
                                     .columns = filters.size(),
                                     .source_step = m.result.step,
                                     .target_step = pixels},
                                    static_cast<const float*>(m.result.At(filters.begin)),
                                    m.workspace + DyOf(filters.begin));
      for (int64_t first = filters.begin; first < filters.end; first += kSparseFilters) {
        ForEachRun(first, [&](int64_t index, Share run) {
          dy_.List(index, {m.workspace + DyOf(first) + run.begin, pixels},
                   std::min(kSparseFilters, filters.end - first), run.size(), m.workspace);
        });
      }
      bias_.Add(m, 0, {0, pixels}, filters);
    });
    bias_.Finish(m);
    const bool is_sparse = dy_.IsSparse(m.workspace);
    ParallelFor(task_.threads, patches_.depth(), 128, [&](Share share) {
      patches_.ForEachBlock(share.begin, share.end, [&](Share block) {
        float* patch = m.workspace + ScratchOf(share.part);
        const Panels panels(*task_.simd, is_sparse, pixels, patch + patches_.block());
        for (int64_t pixel = 0; pixel < pixels; ++pixel) {
          patches_.Gather(m.source, pixel, block, patch);
          panels.SetRow(pixel, patch, block.size());
        }
        is_sparse ? MultiplySparse(m, block, panels) : MultiplyDense(m, block, panels);
      });
    });
  }

 private:
  // The filters to take at once. One tile's are written in few streams. A sparse product needs
  // more, to pay for bringing a panel into L1.
  static constexpr int64_t kDenseFilters = 6;
  static constexpr int64_t kSparseFilters = 48;

  int64_t DyOf(int64_t filter) const { return dy_.floats() + filter * patches_.pixels(); }
  int64_t ScratchOf(int part) const {
    return RoundUp(DyOf(task_.y[1]), 16) +
           part * (patches_.block() + Panels::MostFloats(patches_.pixels(), patches_.block()));
  }

  // Calls visit(the index of a sparse block, its pixels) for the filters from `first` on.
  template <typename Visit>
  void ForEachRun(int64_t first, Visit visit) const {
    for (int run = 0; run < runs_; ++run) {
      visit(first / kSparseFilters * runs_ + run,
            ShareOf(patches_.pixels(), static_cast<int>(runs_), run));
    }
  }

  void MultiplySparse(const ConvolutionOperands& m, Share block, const Panels& panels) const {
    for (int64_t first = 0; first < task_.y[1]; first += kSparseFilters) {
      const int64_t count = std::min(kSparseFilters, task_.y[1] - first);
      float* gradients = m.weights + first * patches_.depth() + block.begin;
      Prefetch next;
      next.Add(gradients + count * patches_.depth(),
               std::min(kSparseFilters, task_.y[1] - first - count), block.size(),
               patches_.depth());
      simd::Lookahead* lookahead =
          next.OverSparse(count * runs_, CeilDiv(block.size(), panels.width));
      ForEachRun(first, [&](int64_t index, Share run) {
        dy_.Multiply(index, m.workspace,
                     {.rows = count,
                      .columns = block.size(),
                      .b = panels.data + run.begin * panels.width,
                      .b_panel_step = panels.step,
                      .c = gradients,
                      .c_step = patches_.depth(),
                      .adds = run.begin > 0,
                      .lookahead = lookahead});
      });
    }
  }

  void MultiplyDense(const ConvolutionOperands& m, Share block, const Panels& panels) const {
    for (int64_t first = 0; first < task_.y[1]; first += kDenseFilters) {
      task_.simd->gemm.multiply({.rows = std::min(kDenseFilters, task_.y[1] - first),
                                 .columns = block.size(),
                                 .panel_width = panels.width,
                                 .a = m.workspace + DyOf(first),
                                 .a_rows = dy_rows_.data(),
                                 .a_runs = &kFirstRun,
                                 .runs = 1,
                                 .run_words = patches_.pixels(),
                                 .a_step = 1,
                                 .b = panels.data,
                                 .b_depth_step = panels.width,
                                 .b_panel_step = panels.step,
                                 .c = m.weights + first * patches_.depth() + block.begin,
                                 .c_rows = filter_rows_.data(),
                                 .c_panel_step = panels.width,
                                 .c_is_cold = true});
    }
  }

  ConvolutionTask task_;
  UnrolledPatches patches_;
  int64_t runs_;  // The sparse form of dy cuts the pixels into so many runs.
  SparseBlocks dy_;
  std::vector<int64_t> dy_rows_;
  std::vector<int64_t> filter_rows_;
  BiasGradient bias_;
};

}  // namespace

bool SuitsIm2col(const ConvolutionTask& task) {
  // Fewer weights are packed within the cache. More pixels pay for the packing, and would leave
  // only thin blocks.
  constexpr int64_t kLeastWeights = 1 << 20;
  constexpr int64_t kMostPixels = 768;
  // A pointwise kernel packs cheaply, and has no taps to waste.
  const int64_t filters_for_pixel = task.taps() == 1 ? 16 : 8;
  // A forward pass on so few pixels is mostly inference, where the weights stay packed.
  if (task.pass == Pass::kForward && task.taps() == 1 && PixelsOf(task) > 32) return false;
  return task.word_elements() == 1 && task.slices == 1 &&
         task.y[1] * task.x[1] * task.taps() >= kLeastWeights &&
         PixelsOf(task) <= std::min(task.y[1] / filters_for_pixel, kMostPixels);
}

Algorithm Im2colConvolution(const ConvolutionTask& task) {
  if (task.pass == Pass::kForward) return AlgorithmOf(Im2colForward(task), "im2col");
  if (task.backward()) return AlgorithmOf(Im2colDataGradient(task), "im2col");
  return AlgorithmOf(Im2colWeightGradient(task), "im2col");
}

}  // namespace doppio::tuned
