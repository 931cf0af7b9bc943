// The transforms of Winograd convolution, with one channel in each lane.

#include "device/cpu/simd/epilogue.h"
#include "device/cpu/simd/table.h"
#include "device/cpu/simd/winograd_math.h"

namespace doppio::simd::DOPPIO_ISA {
namespace {

// A tile's first pixel, which may lie in the padding, and its rows and columns that do not.
struct Tile {
  int64_t offset;
  int64_t first_row;
  int64_t end_row;
  int64_t first_column;
  int64_t end_column;

  DOPPIO_INLINE bool Covers(int size) const {
    return first_row <= 0 && first_column <= 0 && end_row >= size && end_column >= size;
  }
};

template <int Stride, typename Visit>
DOPPIO_INLINE void ForEachTile(const TileGrid& grid, const TileBlock& block, Visit visit) {
  int64_t column = block.first % grid.tile_columns;
  int64_t row = block.first / grid.tile_columns % grid.tile_rows;
  int64_t image = block.first / grid.tile_columns / grid.tile_rows;
  for (int64_t index = 0; index < block.count; ++index) {
    const int64_t top = row * Stride - grid.pad_top;
    const int64_t left = column * Stride - grid.pad_left;
    visit(index, Tile{((image * grid.height + top) * grid.width + left) * grid.pixel_step, -top,
                      grid.height - top, -left, grid.width - left});
    if (++column < grid.tile_columns) continue;
    column = 0;
    if (++row < grid.tile_rows) continue;
    row = 0;
    ++image;
  }
}

// Out of line, so that its many addresses do not compete with the caller's for registers.
template <typename Step>
[[gnu::noinline]] void TransformPixels(const float* pixels, int64_t row_step, int64_t pixel_step,
                                       float* points, int64_t point_step) {
  TransformTile<Step>(
      [&](int i, int j)
          DOPPIO_INLINE_LAMBDA { return Whole::Load(pixels + i * row_step + j * pixel_step); },
      [&](int, int, Vec value) DOPPIO_INLINE_LAMBDA {
        Whole::Store(points, value);
        points += point_step;
      });
}

// Transforms tiles of Step::kIn pixels a side that start Stride pixels apart.
template <typename Step, int Stride>
void TransformImages(const TileGrid& grid, const TileBlock& block, const float* images,
                     float* points) {
  constexpr int kSize = Step::kIn;
  const int64_t pixel_step = grid.pixel_step;
  const int64_t row_step = grid.width * pixel_step;
  const int64_t whole_channels = grid.channels / kLanes * kLanes;
  ForEachTile<Stride>(grid, block, [&](int64_t index, const Tile& tile) {
    float* target = points + index * block.tile_step;
    int64_t done = 0;
    if (tile.Covers(kSize)) {
      for (; done < whole_channels; done += kLanes) {
        TransformPixels<Step>(images + tile.offset + done, row_step, pixel_step, target + done,
                              block.point_step);
      }
      if (done == grid.channels) return;
    }
    // At an edge, and for the last channels, the pixels that exist go into a tile of zeros first.
    Vec padded[kSize][kSize];
    DOPPIO_UNROLL
    for (auto& row : padded) {
      DOPPIO_UNROLL
      for (Vec& value : row) value = Vec{};
    }
    ForEachVector(grid.channels - done, [&](int64_t channel, auto lanes) {
      channel += done;
      for (int64_t i = Max(tile.first_row, 0); i < Min(tile.end_row, kSize); ++i) {
        DOPPIO_UNROLL
        for (int j = 0; j < kSize; ++j) {
          if (j < tile.first_column || j >= tile.end_column) continue;
          padded[i][j] =
              lanes.Load(images + (tile.offset + i * row_step + j * pixel_step + channel));
        }
      }
      TransformPixels<Step>(reinterpret_cast<const float*>(padded), kSize * kLanes, kLanes,
                            target + channel, block.point_step);
    });
  });
}

template <typename Step>
[[gnu::noinline]] void CollectPixels(const float* points, int64_t point_step,
                                     Vec (&pixels)[Step::kOut][Step::kOut]) {
  // Transposed on both sides, so that the points are read in their order.
  TransformTile<Step>(
      [&](int, int) DOPPIO_INLINE_LAMBDA {
        const Vec value = Whole::Load(points);
        points += point_step;
        return value;
      },
      [&](int j, int i, Vec value) DOPPIO_INLINE_LAMBDA { pixels[i][j] = value; });
}

template <int Points, int Size>
void FinishOutputs(const TileGrid& grid, const TileBlock& block, const float* points,
                   const Epilogue& how, float* images) {
  const Epilogue epilogue = how;
  const int64_t pixel_step = grid.pixel_step;
  const int64_t row_step = grid.width * pixel_step;
  ForEachTile<Size>(grid, block, [&](int64_t index, const Tile& tile) {
    const int64_t rows = Min(tile.end_row, Size);
    ForEachVector(grid.channels, [&](int64_t channel, auto lanes) {
      Vec pixels[Size][Size];
      CollectPixels<Collect<Points, Size>>(points + index * block.tile_step + channel,
                                           block.point_step, pixels);
      for (int64_t i = 0; i < rows; ++i) {
        DOPPIO_UNROLL
        for (int j = 0; j < Size; ++j) {
          if (j >= tile.end_column) break;
          const int64_t offset = tile.offset + i * row_step + j * pixel_step + channel;
          lanes.Store(images + offset, Finish(pixels[i][j], epilogue, channel, offset, lanes));
        }
      }
    });
  });
}

// Calls visit(offset in the blob, offset in the points, lanes in use) for each vector of a panel.
template <typename Visit>
DOPPIO_INLINE void ForEachFilterVector(const FilterPanel& panel, Visit visit) {
  for (int64_t input = 0; input < panel.inputs; ++input) {
    for (int64_t output = 0; output < panel.outputs; output += kLanes) {
      visit(input * panel.input_step + output * panel.output_step, input * panel.width + output,
            Min(kLanes, panel.outputs - output));
    }
  }
}

template <int Points, int Taps>
void TransformFilters(const FilterPanel& panel, const float* weights, float* points) {
  const int64_t point_step = panel.point_step;
  ForEachFilterVector(panel, [&](int64_t from, int64_t to, int64_t lanes) {
    // Lanes past the end repeat the last filter; their results are never stored.
    const float* filters[kLanes];
    DOPPIO_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      filters[lane] = weights + from + Min(lane, lanes - 1) * panel.output_step;
    }
    Vec taps[Taps * Taps];
    for (int tap = 0; tap < Taps * Taps; ++tap) {
      Vec value{};
      DOPPIO_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) value[lane] = filters[lane][tap];
      taps[panel.flipped ? Taps * Taps - 1 - tap : tap] = value;
    }
    float* target = points + to;
    TransformTile<Evaluate<Points, Taps>>([&](int i, int j)
                                              DOPPIO_INLINE_LAMBDA { return taps[i * Taps + j]; },
                                          [&](int i, int j, Vec value) DOPPIO_INLINE_LAMBDA {
                                            Whole::Store(target, Weigh<Points>(value, i, j));
                                            target += point_step;
                                          });
  });
}

template <int Points, int Taps>
void FinishFilterGradients(const FilterPanel& panel, const float* points, float* weights) {
  const int64_t point_step = panel.point_step;
  ForEachFilterVector(panel, [&](int64_t to, int64_t from, int64_t lanes) {
    float taps[Taps * Taps][kLanes];
    TransformTile<Collect<Points, Taps>>(
        [&](int i, int j) DOPPIO_INLINE_LAMBDA {
          return Weigh<Points>(Whole::Load(points + from + (i * Points + j) * point_step), i, j);
        },
        [&](int i, int j, Vec value)
            DOPPIO_INLINE_LAMBDA { Whole::Store(taps[i * Taps + j], value); });
    for (int64_t lane = 0; lane < lanes; ++lane) {
      float* filter = weights + to + lane * panel.output_step;
      for (int tap = 0; tap < Taps * Taps; ++tap) filter[tap] = taps[tap][lane];
    }
  });
}

template <int Size, int Taps>
constexpr WinogradKernels Variant() {
  constexpr int kPoints = Size + Taps - 1;
  return {Size,
          Taps,
          TransformImages<Spread<kPoints>, Size>,
          TransformFilters<kPoints, Taps>,
          FinishOutputs<kPoints, Size>,
          FinishFilterGradients<kPoints, Taps>,
          TransformImages<Evaluate<kPoints, Size>, Size>};
}

}  // namespace

const WinogradKernels kWinograd[] = {Variant<2, 3>(), Variant<4, 3>(), Variant<6, 3>(),
                                     Variant<2, 5>(), Variant<4, 5>()};

}  // namespace doppio::simd::DOPPIO_ISA
