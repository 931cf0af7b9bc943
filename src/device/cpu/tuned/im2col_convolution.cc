// Convolution for few pixels and very many weights, as where a fully convolutional net has turned
// InnerProducts into convolutions. Reordering such weights would take longer than multiplying them.
// Layout:   the weights and their gradient stay the blob's matrix, [filter][depth], and pass
//           through the cache once. The patches are unrolled to match it: [pixel][channel][tap].
// Blocking: the depth is cut so that a block of all patches stays in L2 while the weights pass by.
// Order:    one thread sums each element, in an order that the shapes and the threads decide.

#include <cstdlib>
#include <vector>

#include "device/cpu/tuned/convolution_parts.h"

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
    block_ = std::clamp<int64_t>(kPatchBlockFloats / pixels_ / 64, 2, 32) * 64;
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

// Copies one row of a matrix into panels of `width` columns, which lie `panel_step` apart.
void CopyToPanels(const simd::Kernels& simd, float* row, int64_t count, int64_t width,
                  float* panels, int64_t panel_step) {
  const int64_t whole = count / width;
  simd.packing.copy(whole, width, {row, width}, {panels, panel_step});
  std::copy_n(row + whole * width, count % width, panels + whole * panel_step);
}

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
      task_.simd->channels.apply({.shift = epilogue.bias, .relu = epilogue.relu}, patches_.pixels(),
                                 filters.size(), y, {}, y);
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
// nothing on the taps that fall outside dy. Each thread has some channels, and in the workspace a
// block of the patches and one of the weights.
class Im2colDataGradient {
 public:
  explicit Im2colDataGradient(const ConvolutionTask& task)
      : task_(task),
        patches_(task),
        width_(task.simd->gemm.panel_width(patches_.block())),
        filters_at_once_(std::min<int64_t>(kWeightBlockFloats / patches_.block(), 128)),
        panel_floats_(PaddedStep(filters_at_once_ * width_)),
        patch_step_(PaddedStep(patches_.block())),
        dy_rows_(EvenlySpaced(patches_.pixels(), task.y_step)),
        patch_rows_(EvenlySpaced(patches_.pixels(), patch_step_)) {}

  int64_t workspace_floats() const { return ScratchOf(task_.threads); }

  void operator()(const ConvolutionOperands& m) const {
    ParallelFor(task_.threads, task_.x[1], 16, [&](Share channels) {
      float* gradients = m.workspace + ScratchOf(channels.part);
      ForEachPixel(m, m.epilogue.addend, channels, [&](float* dx, const float* addend) {
        for (int64_t c = 0; c < channels.size(); ++c) dx[c] = addend != nullptr ? addend[c] : 0;
      });
      const int64_t taps = task_.taps();
      patches_.ForEachBlock(channels.begin * taps, channels.end * taps, [&](Share block) {
        Multiply(m, block, gradients);
        for (int64_t pixel = 0; pixel < patches_.pixels(); ++pixel) {
          patches_.Scatter(gradients + pixel * patch_step_, pixel, block, m.result);
        }
      });
      if (m.epilogue.gate == nullptr) return;
      ForEachPixel(m, m.epilogue.gate, channels, [&](float* dx, const float* gate) {
        for (int64_t c = 0; c < channels.size(); ++c) dx[c] = gate[c] > 0 ? dx[c] : 0;
      });
    });
  }

 private:
  static constexpr int64_t kWeightBlockFloats = 64 << 10;

  int64_t ScratchOf(int part) const {
    return part *
           (patches_.pixels() * patch_step_ + CeilDiv(patches_.block(), width_) * panel_floats_);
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

  void Multiply(const ConvolutionOperands& m, Share block, float* gradients) const {
    float* panels = gradients + patches_.pixels() * patch_step_;
    for (int64_t first = 0; first < task_.y[1]; first += filters_at_once_) {
      const int64_t count = std::min(filters_at_once_, task_.y[1] - first);
      for (int64_t i = 0; i < count; ++i) {
        CopyToPanels(*task_.simd, m.weights + (first + i) * patches_.depth() + block.begin,
                     block.size(), width_, panels + i * width_, panel_floats_);
      }
      task_.simd->gemm.multiply({.rows = patches_.pixels(),
                                 .columns = block.size(),
                                 .panel_width = width_,
                                 .a = m.source.At(first),
                                 .a_rows = dy_rows_.data(),
                                 .a_runs = &kFirstRun,
                                 .runs = 1,
                                 .run_words = count,
                                 .a_step = 1,
                                 .b = panels,
                                 .b_depth_step = width_,
                                 .b_panel_step = panel_floats_,
                                 .c = gradients,
                                 .c_rows = patch_rows_.data(),
                                 .c_panel_step = width_,
                                 .epilogue = {.addend = first > 0 ? gradients : nullptr}});
    }
  }

  ConvolutionTask task_;
  UnrolledPatches patches_;
  int64_t width_;
  int64_t filters_at_once_;
  int64_t panel_floats_;
  int64_t patch_step_;
  std::vector<int64_t> dy_rows_;
  std::vector<int64_t> patch_rows_;
};

// The weights' gradient = transposed dy x patches, stored straight into the blob. The workspace has
// the transposed dy, and for each thread one patch and a block of all.
class Im2colWeightGradient {
 public:
  explicit Im2colWeightGradient(const ConvolutionTask& task)
      : task_(task),
        patches_(task),
        width_(task.simd->gemm.panel_width(patches_.block())),
        panel_floats_(PaddedStep(patches_.pixels() * width_)),
        dy_rows_(EvenlySpaced(kFiltersAtOnce, patches_.pixels())),
        filter_rows_(EvenlySpaced(kFiltersAtOnce, patches_.depth())),
        bias_(task, 1, ScratchOf(task.threads)) {}

  int64_t workspace_floats() const { return bias_.workspace_end(); }

  void operator()(const ConvolutionOperands& m) const {
    const int64_t pixels = patches_.pixels();
    bias_.Start(m);
    ParallelFor(task_.threads, task_.y[1], 16, [&](Share filters) {
      task_.simd->packing.transpose({.rows = pixels,
                                     .columns = filters.size(),
                                     .source_step = m.result.step,
                                     .target_step = pixels},
                                    static_cast<const float*>(m.result.At(filters.begin)),
                                    m.workspace + filters.begin * pixels);
      bias_.Add(m, 0, {0, pixels}, filters);
    });
    bias_.Finish(m);
    ParallelFor(task_.threads, patches_.depth(), width_, [&](Share share) {
      patches_.ForEachBlock(share.begin, share.end, [&](Share block) {
        Multiply(m, block, m.workspace + ScratchOf(share.part));
      });
    });
  }

 private:
  // One tile's, so that the gradient is written in few streams.
  static constexpr int64_t kFiltersAtOnce = 6;

  int64_t ScratchOf(int part) const {
    return RoundUp(task_.y[1] * patches_.pixels(), 16) +
           part * (patches_.block() + CeilDiv(patches_.block(), width_) * panel_floats_);
  }

  void Multiply(const ConvolutionOperands& m, Share block, float* patch) const {
    float* panels = patch + patches_.block();
    for (int64_t pixel = 0; pixel < patches_.pixels(); ++pixel) {
      patches_.Gather(m.source, pixel, block, patch);
      CopyToPanels(*task_.simd, patch, block.size(), width_, panels + pixel * width_,
                   panel_floats_);
    }
    for (int64_t filter = 0; filter < task_.y[1]; filter += kFiltersAtOnce) {
      task_.simd->gemm.multiply({.rows = std::min(kFiltersAtOnce, task_.y[1] - filter),
                                 .columns = block.size(),
                                 .panel_width = width_,
                                 .a = m.workspace + filter * patches_.pixels(),
                                 .a_rows = dy_rows_.data(),
                                 .a_runs = &kFirstRun,
                                 .runs = 1,
                                 .run_words = patches_.pixels(),
                                 .a_step = 1,
                                 .b = panels,
                                 .b_depth_step = width_,
                                 .b_panel_step = panel_floats_,
                                 .c = m.weights + filter * patches_.depth() + block.begin,
                                 .c_rows = filter_rows_.data(),
                                 .c_panel_step = width_,
                                 .c_is_cold = true});
    }
  }

  ConvolutionTask task_;
  UnrolledPatches patches_;
  int64_t width_;
  int64_t panel_floats_;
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
  return task.word_elements() == 1 && task.slices == 1 &&
         task.y[1] * task.x[1] * task.taps() >= kLeastWeights &&
         PixelsOf(task) <= std::min(task.y[1] / 8, kMostPixels);
}

Algorithm Im2colConvolution(const ConvolutionTask& task) {
  if (task.pass == Pass::kForward) return AlgorithmOf(Im2colForward(task), "im2col");
  if (task.backward()) return AlgorithmOf(Im2colDataGradient(task), "im2col");
  return AlgorithmOf(Im2colWeightGradient(task), "im2col");
}

}  // namespace doppio::tuned
