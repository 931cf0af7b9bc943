#include "device/cpu/tuned/patch_walk.h"

#include <cstring>
#include <utility>

namespace doppio::tuned {
namespace {

bool StaysInside(const AxisWalk& walk, int64_t extent) {
  return walk.first >= 0 && walk.first + walk.Span(walk.count) <= extent;
}

bool IsIdentity(const AxisWalk& walk, int64_t extent) {
  return walk.taps.size() == 1 && walk.first == 0 && walk.stride * walk.result_stride == 1 &&
         walk.count == extent;
}

// With one tap, a stride is only a longer step between the pixels, and the stage needs no others.
bool FoldStride(AxisWalk& walk, int64_t& extent, int64_t& step) {
  if (walk.taps.size() != 1 || walk.first != 0 || walk.stride == 1) return false;
  extent = CeilDiv(extent, walk.stride);
  step *= std::exchange(walk.stride, 1);
  return true;
}

}  // namespace

std::vector<AxisWalk> WalksOf(const ConvolutionTask& task, int axis) {
  const WindowAxis& window = axis == 2 ? task.window.rows : task.window.columns;
  if (!task.backward()) {
    return {{task.y[axis], window.stride, -window.pad, EvenlySpaced(window.size, 1),
             EvenlySpaced(window.size, window.dilation)}};
  }
  std::vector<AxisWalk> walks;
  for (int64_t first = 0; first < std::min(window.stride, task.x[axis]); ++first) {
    AxisWalk walk{.count = CeilDiv(task.x[axis] - first, window.stride),
                  .first_result = first,
                  .result_stride = window.stride};
    for (int64_t tap = window.size; tap-- > 0;) {
      const int64_t start = first + window.pad - tap * window.dilation;
      if (start % window.stride != 0) continue;
      if (walk.taps.empty()) walk.first = start / window.stride;
      walk.taps.push_back(tap);
      walk.offsets.push_back(start / window.stride - walk.first);
    }
    walks.push_back(std::move(walk));
  }
  return walks;
}

PatchWalk::PatchWalk(const ConvolutionTask& task, AxisWalk rows, AxisWalk columns,
                     int64_t wanted_pixels, int64_t parts)
    : simd_(task.simd),
      rows_(std::move(rows)),
      columns_(std::move(columns)),
      in_words_(task.pass == Pass::kWeightGradient),
      channels_(task.source()[1]),
      images_(task.x[0]),
      height_(task.source()[2]),
      width_(task.source()[3]),
      result_height_(task.result()[2]),
      result_width_(task.result()[3]),
      result_step_(task.result_step()),
      source_{task.source_step(), width_ * task.source_step(),
              height_ * width_ * task.source_step()} {
  const bool has_taps = !rows_.taps.empty() && !columns_.taps.empty();
  const bool padded = !StaysInside(rows_, height_) || !StaysInside(columns_, width_);
  // A word past an odd number of channels must not reach into memory that nothing has written.
  const bool paired = task.word_elements() == 2 && (in_words_ || channels_ % 2 != 0);
  const bool staged = has_taps && (padded || paired);
  if (IsIdentity(rows_, height_) && IsIdentity(columns_, width_)) {
    Flatten(staged ? std::min(wanted_pixels, CeilDiv(images_ * height_ * width_, parts)) : 1);
  }
  skips_pixels_ = FoldStride(rows_, height_, source_.row);
  skips_pixels_ |= FoldStride(columns_, width_, source_.pixel);
  CutEvenBlocks(wanted_pixels, parts);
  PlanStage(staged);
  const int64_t taps = std::ssize(columns_.taps);
  if (has_taps && seen_.pixel == channels_ && columns_.Span(1) == taps) taps_in_run_ = taps;
}

// Where each pixel is its own patch, the batch can be one image of any width.
void PatchWalk::Flatten(int64_t widest) {
  const int64_t pixels = images_ * height_ * width_;
  for (width_ = std::min<int64_t>(widest, 64); pixels % width_ != 0;) --width_;
  images_ = 1;
  rows_.count = result_height_ = height_ = pixels / width_;
  columns_.count = result_width_ = width_;
  source_.row = width_ * source_.pixel;
}

void PatchWalk::CutBlocks(int64_t wanted_pixels) {
  const int64_t wanted_rows = CeilDiv(wanted_pixels, columns_.count);
  const bool even = rows_.count < 8 * wanted_rows;
  most_.rows = even ? CeilDiv(rows_.count, CeilDiv(rows_.count, wanted_rows)) : wanted_rows;
  most_.images = std::clamp<int64_t>(wanted_rows / rows_.count, 1, images_);
  bands_ = CeilDiv(rows_.count, most_.rows);
}

void PatchWalk::CutEvenBlocks(int64_t wanted_pixels, int64_t parts) {
  const int64_t share = CeilDiv(images_ * rows_.count * columns_.count, parts);
  CutBlocks(wanted_pixels);
  if (parts == 1 || share >= 16 * wanted_pixels) return;
  // Each block costs about as much as this many more pixels.
  constexpr int64_t kOverhead = 4;
  const auto cost_of = [&](int64_t pixels) {
    CutBlocks(pixels);
    return CeilDiv(blocks(), parts) * (most_pixels() + kOverhead);
  };
  int64_t best = wanted_pixels;
  int64_t least = cost_of(best);
  for (int64_t pixels = best - 1; pixels > std::min(share, wanted_pixels) / 4; --pixels) {
    if (const int64_t cost = cost_of(pixels); cost < least) {
      best = pixels;
      least = cost;
    }
  }
  CutBlocks(best);
}

void PatchWalk::PlanStage(bool needed) {
  seen_ = source_;
  if (!needed) return;
  seen_.pixel = channels_;
  // The product for the weights' gradient walks across the pixels, so they should not share cache
  // sets.
  if (in_words_ && channels_ % 64 == 0) seen_.pixel = PaddedStep(channels_);
  if (in_words_) seen_.pixel *= 4 / simd_->element_bytes;
  seen_.row = columns_.Span(columns_.count) * seen_.pixel;
  seen_.image = rows_.Span(most_.rows) * seen_.row;
  stage_floats_ = RoundUp(CeilDiv(most_.images * seen_.image * simd_->element_bytes, 4), 16) + 16;
}

PatchWalk::Block PatchWalk::block(int64_t index) const {
  if (index >= blocks()) return {};
  const int64_t image = index / bands_ * most_.images;
  const int64_t row = index % bands_ * most_.rows;
  return {image, std::min(most_.images, images_ - image), row,
          std::min(most_.rows, rows_.count - row)};
}

std::vector<int64_t> PatchWalk::Offsets(const Steps& steps) const {
  std::vector<int64_t> offsets;
  offsets.reserve(most_pixels());
  for (int64_t image = 0; image < most_.images; ++image) {
    for (int64_t row = 0; row < most_.rows; ++row) {
      for (int64_t column = 0; column < columns_.count; ++column) {
        offsets.push_back(image * steps.image + row * steps.row + column * steps.pixel);
      }
    }
  }
  return offsets;
}

std::vector<int64_t> PatchWalk::PatchOffsets() const {
  return Offsets({patch_step(), rows_.stride * seen_.row, seen_.image});
}

std::vector<int64_t> PatchWalk::ResultOffsets() const {
  const int64_t row = result_width_ * result_step_;
  return Offsets(
      {columns_.result_stride * result_step_, rows_.result_stride * row, result_height_ * row});
}

int64_t PatchWalk::FirstResult(const Block& block) const {
  const int64_t row = rows_.first_result + block.row * rows_.result_stride;
  return (block.image * result_height_ + row) * result_width_ + columns_.first_result;
}

Share PatchWalk::SourcePixels(const Block& block) const {
  if (skips_pixels_ || block.images == 0 || rows_.taps.empty() || columns_.taps.empty()) return {};
  const int64_t top = rows_.first + block.row * rows_.stride;
  const auto pixel = [&](int64_t image, int64_t row) {
    return (image * height_ + std::clamp<int64_t>(row, 0, height_)) * width_;
  };
  return {pixel(block.image, top),
          pixel(block.image + block.images - 1, top + rows_.Span(block.rows))};
}

const void* PatchWalk::SourceRow(const Images& source, const Block& block, int64_t image,
                                 int64_t row) const {
  const int64_t from = rows_.first + block.row * rows_.stride + row;
  if (image >= block.images || row >= rows_.Span(block.rows) || from < 0 || from >= height_) {
    return nullptr;
  }
  return source.At((block.image + image) * source_.image + from * source_.row +
                   std::clamp<int64_t>(columns_.first, 0, width_) * source_.pixel);
}

const void* PatchWalk::Source(const Images& source, const Block& first, const Block& second,
                              float* stage) const {
  if (rows_.taps.empty() || columns_.taps.empty()) return source.data;
  if (stage_floats_ == 0) {
    return source.At(first.image * source_.image + columns_.first * source_.pixel +
                     (rows_.first + first.row * rows_.stride) * source_.row);
  }
  const int64_t span = columns_.Span(columns_.count);
  const int64_t left = std::clamp<int64_t>(-columns_.first, 0, span);
  const int64_t right = std::clamp(width_ - columns_.first, left, span);
  const int64_t bytes = simd_->element_bytes;
  const int64_t pixel_bytes = seen_.pixel * bytes;
  std::byte* target = nullptr;
  for (int64_t image = 0; image < std::max(first.images, second.images); ++image) {
    target = reinterpret_cast<std::byte*>(stage) + image * seen_.image * bytes;
    for (int64_t row = 0; row < rows_.Span(std::max(first.rows, second.rows)); ++row) {
      const simd::Rows from{const_cast<void*>(SourceRow(source, first, image, row)), source_.pixel};
      std::byte* inside = target + left * pixel_bytes;
      if (left > 0) std::memset(target, 0, left * pixel_bytes);
      if (in_words_) {
        simd_->packing.pair(right - left, channels_, from, SourceRow(source, second, image, row),
                            {inside, pixel_bytes / 4});
      } else if (from.data != nullptr) {
        simd_->packing.copy(right - left, channels_, from, {inside, seen_.pixel});
      } else {
        std::memset(inside, 0, (right - left) * pixel_bytes);
      }
      if (right < span) std::memset(target + right * pixel_bytes, 0, (span - right) * pixel_bytes);
      target += span * pixel_bytes;
    }
  }
  // The last word of an odd run reaches this far.
  if (target != nullptr) std::memset(target, 0, bytes);
  return stage;
}

}  // namespace doppio::tuned
