#pragma once

#include <algorithm>
#include <vector>

#include "device/cpu/tuned/convolution.h"

namespace doppio::tuned {

// Along one axis: result `first_result + i * result_stride` takes filter tap `taps[t]` times source
// `first + i * stride + offsets[t]`, for `count` values of i. Offsets rise from 0.
struct AxisWalk {
  int64_t count = 1;
  int64_t stride = 1;
  int64_t first = 0;
  std::vector<int64_t> taps;
  std::vector<int64_t> offsets;
  int64_t first_result = 0;
  int64_t result_stride = 1;

  // Counts the source positions that so many results cover.
  int64_t Span(int64_t results) const {
    return taps.empty() ? 0 : (results - 1) * stride + offsets.back() + 1;
  }
};

// Returns the walks along an axis. The forward pass has one. The data's gradient has one for each
// remainder of the stride, since positions with the same remainder take the same taps.
std::vector<AxisWalk> WalksOf(const ConvolutionTask& task, int axis);

// Cuts a walk over the images into blocks, and says where a block's patches lie. A block is some
// whole images, or some rows of one. Its source is read in place unless it needs padding or
// pairing; then it is copied to a stage first, which stays in cache.
class PatchWalk {
 public:
  struct Block {
    int64_t image = 0;
    int64_t images = 0;
    int64_t row = 0;
    int64_t rows = 0;
  };

  // Blocks have about `wanted_pixels`, or fewer if `parts` threads then get more even shares.
  PatchWalk(const ConvolutionTask& task, AxisWalk rows, AxisWalk columns, int64_t wanted_pixels,
            int64_t parts);

  const AxisWalk& rows() const { return rows_; }
  const AxisWalk& columns() const { return columns_; }
  int64_t blocks() const { return CeilDiv(images_, most_.images) * bands_; }
  Block block(int64_t index) const;
  int64_t PixelsOf(const Block& block) const { return block.images * block.rows * columns_.count; }
  int64_t most_pixels() const { return PixelsOf(most_); }
  int64_t stage_floats() const { return stage_floats_; }

  // Offsets in elements from what Source returns: of each patch of a block, and of a tap in it.
  std::vector<int64_t> PatchOffsets() const;
  int64_t TapOffset(int64_t row_tap, int64_t column_tap) const {
    return rows_.offsets[row_tap] * seen_.row + columns_.offsets[column_tap] * seen_.pixel;
  }
  int64_t patch_step() const { return columns_.stride * seen_.pixel; }
  // How many taps of a row follow each other in memory: all, or one.
  int64_t taps_in_run() const { return taps_in_run_; }

  // Returns where a block's patches can be read: in `source`, or in a copy in `stage`. For the
  // weights' gradient, each word has a value of both blocks; `second` may be empty.
  const void* Source(const Images& source, const Block& first, const Block& second,
                     float* stage) const;
  // The pixels that a block reads, numbered through the batch; none if it skips many.
  Share SourcePixels(const Block& block) const;

  // A block's first result, and the offsets in elements of all from there.
  int64_t FirstResult(const Block& block) const;
  std::vector<int64_t> ResultOffsets() const;
  // Estimates, for prefetching, the pixels that a block's results lie among. They include those of
  // the other remainders of the stride.
  Share ResultPixels(const Block& block) const {
    const int64_t first = FirstResult(block);
    const int64_t count = PixelsOf(block) * rows_.result_stride * columns_.result_stride;
    return {first, std::min(first + count, images_ * result_height_ * result_width_)};
  }

  // Calls visit(pixels, stride) for runs that together are a block's results. A run has
  // `pixels.size()` of them from `pixels.begin` on, `stride` apart.
  template <typename Visit>
  void ForEachResultRun(const Block& block, Visit visit) const {
    const int64_t first = FirstResult(block);
    if (rows_.result_stride * columns_.result_stride == 1) {
      visit(Share{first, first + PixelsOf(block)}, 1);
      return;
    }
    for (int64_t image = 0; image < block.images; ++image) {
      for (int64_t row = 0; row < block.rows; ++row) {
        const int64_t begin =
            first + (image * result_height_ + row * rows_.result_stride) * result_width_;
        visit(Share{begin, begin + columns_.count}, columns_.result_stride);
      }
    }
  }

 private:
  struct Steps {
    int64_t pixel = 0;
    int64_t row = 0;
    int64_t image = 0;
  };

  void Flatten(int64_t widest);
  void CutBlocks(int64_t wanted_pixels);
  void CutEvenBlocks(int64_t wanted_pixels, int64_t parts);
  void PlanStage(bool needed);
  std::vector<int64_t> Offsets(const Steps& steps) const;
  // Returns the source of a row of the stage, or null if that row is padding.
  const void* SourceRow(const Images& source, const Block& block, int64_t image, int64_t row) const;

  const simd::Kernels* simd_;
  AxisWalk rows_;
  AxisWalk columns_;
  bool in_words_;
  int64_t channels_;
  int64_t images_;
  int64_t height_;
  int64_t width_;
  int64_t result_height_;
  int64_t result_width_;
  int64_t result_step_;
  Steps source_;
  Steps seen_;  // The steps of the stage if there is one, else those of the source.
  bool skips_pixels_ = false;
  Block most_;
  int64_t bands_ = 1;  // The number of blocks in an image.
  int64_t taps_in_run_ = 1;
  int64_t stage_floats_ = 0;
};

}  // namespace doppio::tuned
