// Moves blocks of patches between images and the rows of a matrix. In a channels-last image, one
// row of an undilated window is a single run of floats.

#include "device/cpu/simd/table.h"
#include "device/cpu/simd/vec.h"

namespace doppio::simd::DOPPIO_ISA {
namespace {

// Where a patch lies.
struct Position {
  int64_t image;  // The offset of its image.
  int64_t top;
  int64_t left;
};

template <typename Visit>
DOPPIO_INLINE void ForEachPatch(const Sweep& s, const PatchBlock& block, Visit visit) {
  const int64_t image_size = s.height * s.width * s.channels;
  int64_t column = block.first % s.out_width;
  int64_t row = block.first / s.out_width % s.out_height;
  int64_t image = block.first / s.out_width / s.out_height * image_size;
  for (int64_t patch = 0; patch < block.count; ++patch) {
    visit(patch * block.step, Position{image, row * s.window.rows.stride - s.window.rows.pad,
                                       column * s.window.columns.stride - s.window.columns.pad});
    if (++column < s.out_width) continue;
    column = 0;
    if (++row < s.out_height) continue;
    row = 0;
    image += image_size;
  }
}

// Walks the block's part of a patch front to back. It calls inside(depth, offset in the images,
// count) for runs in the image and outside(depth, count) for runs of padding.
template <typename Inside, typename Outside>
DOPPIO_INLINE void ForEachRun(const Sweep& s, const PatchBlock& block, Position at, Inside inside,
                              Outside outside) {
  const WindowAxis& across = s.window.columns;
  const int64_t run_pixels = across.dilation == 1 ? across.size : 1;
  const int64_t run_size = run_pixels * s.channels;
  int64_t depth = 0;
  for (int64_t i = 0; i < s.window.rows.size; ++i) {
    const int64_t y = at.top + i * s.window.rows.dilation;
    for (int64_t j = 0; j < across.size; j += run_pixels, depth += run_size) {
      const int64_t begin = Max(depth, block.depth_begin);
      const int64_t end = Min(depth + run_size, block.depth_end);
      if (begin >= end) continue;
      const int64_t x = at.left + j * across.dilation;
      const bool row_exists = y >= 0 && y < s.height;
      const int64_t first = row_exists ? Min(Max(depth - x * s.channels, begin), end) : end;
      const int64_t last = Max(Min(depth + (s.width - x) * s.channels, end), first);
      outside(begin - block.depth_begin, first - begin);
      if (last > first) {
        inside(first - block.depth_begin, at.image + (y * s.width + x) * s.channels + first - depth,
               last - first);
      }
      outside(last - block.depth_begin, end - last);
    }
  }
}

// Each run is stored in whole vectors; the next run overwrites the excess.
DOPPIO_INLINE void CopyRun(const float* source, int64_t count, float* target) {
  ForEachVector(count,
                [&](int64_t i, auto lanes) { Whole::Store(target + i, lanes.Load(source + i)); });
}

void Gather(const Sweep& sweep, const PatchBlock& block, const float* images, float* patches) {
  const Sweep s = sweep;
  const int64_t rows = s.window.rows.size;
  const int64_t run_size = s.window.columns.size * s.channels;
  const int64_t row_size = s.width * s.channels;
  const bool simple = block.depth_end - block.depth_begin == rows * run_size &&
                      s.window.rows.dilation == 1 && s.window.columns.dilation == 1;
  ForEachPatch(s, block, [&](int64_t offset, Position at) DOPPIO_INLINE_LAMBDA {
    float* patch = patches + offset;
    // First layers have runs of a few floats, where clipping would cost more than copying.
    if (simple && at.top >= 0 && at.top + rows <= s.height && at.left >= 0 &&
        at.left + s.window.columns.size <= s.width) {
      const float* source = images + at.image + at.top * row_size + at.left * s.channels;
      for (int64_t i = 0; i < rows; ++i)
        CopyRun(source + i * row_size, run_size, patch + i * run_size);
      return;
    }
    ForEachRun(
        s, block, at,
        [&](int64_t depth, int64_t from, int64_t count) {
          CopyRun(images + from, count, patch + depth);
        },
        [&](int64_t depth, int64_t count) {
          for (int64_t i = 0; i < count; i += kLanes) Whole::Store(patch + depth + i, Vec{});
        });
  });
}

void Scatter(const Sweep& s, const PatchBlock& block, const float* patches, float* images) {
  ForEachPatch(s, block, [&](int64_t offset, Position at) DOPPIO_INLINE_LAMBDA {
    const auto add = [&](int64_t depth, int64_t to, int64_t count) {
      ForEachVector(count, [&](int64_t i, auto lanes) {
        lanes.Store(images + to + i,
                    lanes.Load(images + to + i) + lanes.Load(patches + offset + depth + i));
      });
    };
    ForEachRun(s, block, at, add, [](int64_t, int64_t) {});
  });
}

}  // namespace

const PatchKernels kPatches = {Gather, Scatter};

}  // namespace doppio::simd::DOPPIO_ISA
