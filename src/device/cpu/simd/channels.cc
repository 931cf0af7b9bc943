// Sums and affine maps by channel. All read memory front to back, once.

#include "device/cpu/simd/table.h"
#include "device/cpu/simd/vec.h"

namespace doppio::simd::DOPPIO_ISA {
namespace {

void Affine(const ChannelAffine& affine, int64_t rows, int64_t channels, const float* x, float* y) {
  const ChannelAffine a = affine;
  for (int64_t row = 0; row < rows * channels; row += channels) {
    ForEachVector(channels, [&](int64_t c, auto lanes) DOPPIO_INLINE_LAMBDA {
      Vec value = lanes.Load(x + row + c);
      if (a.centre != nullptr) value -= lanes.Load(a.centre + c);
      if (a.scale != nullptr) value *= lanes.Load(a.scale + c);
      if (a.shift != nullptr) value += lanes.Load(a.shift + c);
      if (a.other_scale != nullptr) {
        value += lanes.Load(a.other + row + c) * lanes.Load(a.other_scale + c);
      } else if (a.other != nullptr) {
        value += lanes.Load(a.other + row + c);
      }
      lanes.Store(y + row + c, a.relu ? Relu(value) : value);
    });
  }
}

// Calls add(offset, channel, lanes, first, second) for each vector. A few rows are summed in
// registers before the totals in memory are touched.
template <typename Add>
DOPPIO_INLINE void AddRows(int64_t rows, int64_t channels, float* firsts, float* seconds, Add add) {
  constexpr int64_t kRowsAtOnce = 4;
  const auto add_block = [&](int64_t row, int64_t count) DOPPIO_INLINE_LAMBDA {
    ForEachVector(channels, [&](int64_t c, auto lanes) DOPPIO_INLINE_LAMBDA {
      Vec first{};
      Vec second{};
      DOPPIO_UNROLL
      for (int64_t i = 0; i < count; ++i) add((row + i) * channels + c, c, lanes, first, second);
      lanes.Store(firsts + c, lanes.Load(firsts + c) + first);
      if (seconds != nullptr) lanes.Store(seconds + c, lanes.Load(seconds + c) + second);
    });
  };
  int64_t row = 0;
  for (; row + kRowsAtOnce <= rows; row += kRowsAtOnce) add_block(row, kRowsAtOnce);
  for (; row < rows; ++row) add_block(row, 1);
}

void AddProducts(int64_t rows, int64_t channels, const float* a, const float* b,
                 const float* centre, float* sums, float* products) {
  if (b == nullptr) {
    AddRows(rows, channels, sums, nullptr,
            [&](int64_t at, int64_t, auto lanes, Vec& sum, Vec&) { sum += lanes.Load(a + at); });
    return;
  }
  AddRows(rows, channels, sums, products,
          [&](int64_t at, int64_t c, auto lanes, Vec& sum, Vec& product) {
            const Vec value = lanes.Load(a + at);
            sum += value;
            product += value * (lanes.Load(b + at) - lanes.Load(centre + c));
          });
}

void AddMoments(int64_t rows, int64_t channels, const float* x, const float* centre, float* sums,
                float* squares) {
  AddRows(rows, channels, sums, squares,
          [&](int64_t at, int64_t c, auto lanes, Vec& sum, Vec& square) {
            const Vec value = lanes.Load(x + at) - lanes.Load(centre + c);
            sum += value;
            square += value * value;
          });
}

}  // namespace

const ChannelKernels kChannels = {Affine, AddProducts, AddMoments};

}  // namespace doppio::simd::DOPPIO_ISA
