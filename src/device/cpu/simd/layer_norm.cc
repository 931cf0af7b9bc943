// LayerNorm of the rows of a matrix.
// Blocking: as many rows at once as a vector has lanes. One transposition then adds up the lanes of
//           all their sums, which for rows of a few vectors would otherwise cost the most. A block
//           is read up to four times, from the cache.

#include <type_traits>

#include "device/cpu/simd/table.h"
#include "device/cpu/simd/vec.h"

namespace doppio::simd::DOPPIO_ISA {
namespace {

// Up to kLanes rows. A Vec of statistics has a lane for each.
struct RowBlock {
  int64_t first;
  int64_t rows;
  int64_t channels;

  DOPPIO_INLINE Element* At(Rows matrix, int64_t row) const {
    return Elements(matrix.data) + (first + row) * matrix.step;
  }

  // Returns each row's mean of term(row, channel, lanes).
  template <typename Term>
  DOPPIO_INLINE Vec MeanOf(Term term) const {
    constexpr int64_t kRun = int64_t{256} * kLanes;  // Sums of runs keep the digits of long rows.
    IntVec lane;
    for (int i = 0; i < kLanes; ++i) lane[i] = i;
    Vec sums[kLanes] = {};
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t start = 0; start < channels; start += kRun) {
        Vec sum{};
        ForEachVector(Min(kRun, channels - start),
                      [&]<typename Lanes>(int64_t i, Lanes lanes) DOPPIO_INLINE_LAMBDA {
                        const Vec value = term(row, start + i, lanes);
                        if constexpr (std::is_same_v<Lanes, Whole>) {
                          sum += value;
                        } else {
                          sum += lane < static_cast<int32_t>(channels % kLanes) ? value : Vec{};
                        }
                      });
        sums[row] += sum;
      }
    }
    Transpose(sums);
    Vec total{};
    DOPPIO_UNROLL
    for (const Vec sum : sums) total += sum;
    return total / static_cast<float>(channels);
  }
};

struct RowMoments {
  DOPPIO_INLINE RowMoments(const RowBlock& block, Rows x, float epsilon) {
    mean = block.MeanOf([&](int64_t row, int64_t c, auto lanes)
                            DOPPIO_INLINE_LAMBDA { return lanes.Load(block.At(x, row) + c); });
    const Vec variance = block.MeanOf([&](int64_t row, int64_t c, auto lanes) DOPPIO_INLINE_LAMBDA {
      const Vec centred = lanes.Load(block.At(x, row) + c) - mean[row];
      return centred * centred;
    });
    inverse_deviation = 1 / Sqrt(variance + epsilon);
  }

  DOPPIO_INLINE Vec Normalized(int64_t row, Vec x) const {
    return (x - mean[row]) * inverse_deviation[row];
  }

  Vec mean;
  Vec inverse_deviation;
};

void NormalizeRows(const LayerNorm& norm, int64_t rows, Rows x, Rows y) {
  const float* gain = norm.gain;
  const float* offset = norm.offset;
  for (int64_t first = 0; first < rows; first += kLanes) {
    const RowBlock block{first, Min(kLanes, rows - first), norm.channels};
    const RowMoments moments(block, x, norm.epsilon);
    for (int64_t row = 0; row < block.rows; ++row) {
      ForEachVector(block.channels, [&](int64_t c, auto lanes) DOPPIO_INLINE_LAMBDA {
        Vec value = moments.Normalized(row, lanes.Load(block.At(x, row) + c));
        if (gain != nullptr) value = value * lanes.Load(gain + c) + lanes.Load(offset + c);
        lanes.Store(block.At(y, row) + c, value);
      });
    }
  }
}

void GradientOfRows(const LayerNorm& norm, int64_t rows, Rows dy, Rows x, Rows dx, float* dgain,
                    float* doffset) {
  const float* gain = norm.gain;
  for (int64_t first = 0; first < rows; first += kLanes) {
    const RowBlock block{first, Min(kLanes, rows - first), norm.channels};
    const RowMoments moments(block, x, norm.epsilon);
    const auto gained = [&](int64_t row, int64_t c, auto lanes) DOPPIO_INLINE_LAMBDA {
      const Vec value = lanes.Load(block.At(dy, row) + c);
      return gain != nullptr ? value * lanes.Load(gain + c) : value;
    };
    const auto normalized = [&](int64_t row, int64_t c, auto lanes) DOPPIO_INLINE_LAMBDA {
      return moments.Normalized(row, lanes.Load(block.At(x, row) + c));
    };
    const Vec level = block.MeanOf(gained);
    const Vec slope = block.MeanOf([&](int64_t row, int64_t c, auto lanes) DOPPIO_INLINE_LAMBDA {
      return gained(row, c, lanes) * normalized(row, c, lanes);
    });
    // Down the columns, so that the sums by channel stay in registers.
    ForEachVector(block.channels, [&](int64_t c, auto lanes) DOPPIO_INLINE_LAMBDA {
      Vec products{};
      Vec sums{};
      for (int64_t row = 0; row < block.rows; ++row) {
        const Vec normal = normalized(row, c, lanes);
        const Vec value = lanes.Load(block.At(dy, row) + c);
        products += value * normal;
        sums += value;
        if (dx.data == nullptr) continue;
        const Vec direct = gained(row, c, lanes) - level[row] - normal * slope[row];
        lanes.Store(block.At(dx, row) + c, direct * moments.inverse_deviation[row]);
      }
      lanes.Store(dgain + c, lanes.Load(dgain + c) + products);
      lanes.Store(doffset + c, lanes.Load(doffset + c) + sums);
    });
  }
}

}  // namespace

const LayerNormKernels kLayerNorm = {NormalizeRows, GradientOfRows};

}  // namespace doppio::simd::DOPPIO_ISA
