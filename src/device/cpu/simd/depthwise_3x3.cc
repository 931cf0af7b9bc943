// Depthwise convolution with the commonest window: 3x3, with no stride.
// Blocking: one vector of channels slides along whole rows, with its nine taps or their sums in
//           registers. With 32 registers the forward pass takes two rows, which share their inputs.
// Order:    each result is summed column by column, however the rows are paired.

#include "device/cpu/simd/depthwise_3x3.h"

#include "device/cpu/simd/epilogue.h"

namespace doppio::simd::DOPPIO_ISA {
namespace {

constexpr int kTaps = 3;
constexpr int64_t kLineElements = 64 / sizeof(Element);
alignas(64) constexpr Element kZeros[kLanes] = {};

// The data's gradient is the convolution with the flipped filters and the opposite padding.
DOPPIO_INLINE int64_t PadOf(const Depthwise& d, const WindowAxis& axis) {
  return d.is_transposed ? kTaps - 1 - axis.pad : axis.pad;
}

// One vector of channels in the rows of the source that some rows of the result take.
template <int Count>
class SourceRows {
 public:
  DOPPIO_INLINE SourceRows(const Depthwise& d, const void* source, int64_t result_row,
                           int64_t channel)
      : width_(d.source_width) {
    const int64_t row_step = d.source_width * d.source_step;
    const Element* image = Elements(source) + result_row / d.rows.positions * d.source_image_step;
    const int64_t top = result_row % d.rows.positions - PadOf(d, d.down);
    DOPPIO_UNROLL
    for (int i = 0; i < Count; ++i) {
      const int64_t offset = (top + i) * row_step;
      const bool exists = offset >= 0 && offset < d.source_image_step;
      rows_[i] = exists ? image + offset + channel : kZeros;
      steps_[i] = exists ? d.source_step : 0;
    }
  }

  template <typename Lanes>
  DOPPIO_INLINE void Load(int64_t column, Lanes lanes, Vec (&values)[Count]) const {
    const bool exists = column >= 0 && column < width_;
    DOPPIO_UNROLL
    for (int i = 0; i < Count; ++i) {
      values[i] = exists ? lanes.Load(rows_[i] + column * steps_[i]) : Vec{};
    }
  }

 private:
  int64_t width_;
  const Element* rows_[Count];
  int64_t steps_[Count];
};

// Fetches rows in the order of memory, since the hardware does not follow one vector of channels.
class RowFetcher {
 public:
  DOPPIO_INLINE RowFetcher(const void* images, int64_t first_element)
      : next_(Elements(images) + first_element) {}

  template <int Rows>
  DOPPIO_INLINE void Step() {
    DOPPIO_UNROLL
    for (int64_t i = 0; i < Rows * kLanes; i += kLineElements) __builtin_prefetch(next_ + i, 0, 2);
    next_ += Rows * kLanes;
  }

 private:
  const Element* next_;
};

// Where the source's rows start that are new to the results from `row` on.
DOPPIO_INLINE int64_t NewSourceOf(const Depthwise& d, int64_t row) {
  const int64_t within = row % d.rows.positions + kTaps - 1 - PadOf(d, d.down);
  return row / d.rows.positions * d.source_image_step + within * d.source_width * d.source_step;
}

template <int Height>
[[gnu::noinline]] void ConvolveRows(const Depthwise d, int64_t row, const void* source,
                                    const float* filters, const Epilogue epilogue, Rows result) {
  const int64_t width = d.columns.positions;
  const int64_t row_step = width * result.step;
  const int64_t pad = PadOf(d, d.across);
  RowFetcher next_source(source, NewSourceOf(d, row + Height));
  RowFetcher next_result(result.data, (row + Height) * row_step);
  ForEachVector(d.channels, [&](int64_t channel, auto lanes) DOPPIO_INLINE_LAMBDA {
    Vec weights[kTaps * kTaps];
    DOPPIO_UNROLL
    for (int tap = 0; tap < kTaps * kTaps; ++tap) {
      const int64_t which = d.is_transposed ? kTaps * kTaps - 1 - tap : tap;
      weights[tap] = lanes.Load(filters + which * d.tap_step + channel);
    }
    const SourceRows<Height + kTaps - 1> rows(d, source, row, channel);
    // The results that have taken one column of their windows, and two.
    Vec begun[Height] = {};
    Vec advanced[Height] = {};
    for (int64_t column = 1 - kTaps; column < width; ++column) {
      Vec inputs[Height + kTaps - 1];
      rows.Load(column + kTaps - 1 - pad, lanes, inputs);
      if (column >= 0) {
        next_source.Step<Height>();
        next_result.Step<Height>();
      }
      DOPPIO_UNROLL
      for (int i = 0; i < Height; ++i) {
        const auto add = [&](Vec sum, int tap) DOPPIO_INLINE_LAMBDA {
          DOPPIO_UNROLL
          for (int k = 0; k < kTaps; ++k) sum += inputs[i + k] * weights[k * kTaps + tap];
          return sum;
        };
        const Vec sum = add(advanced[i], 2);
        advanced[i] = add(begun[i], 1);
        begun[i] = add(Vec{}, 0);
        if (column < 0) continue;
        const int64_t at = (row + i) * row_step + column * result.step + channel;
        lanes.Store(Elements(result.data) + at, Finish(sum, epilogue, channel, at, lanes));
      }
    }
  });
}

}  // namespace

void Convolve3x3(const Depthwise& d, int64_t begin, int64_t end, const void* source,
                 const float* filters, const Epilogue& epilogue, Rows result) {
  for (int64_t row = begin; row < end;) {
    const bool is_pair = kRegisters == 32 && row + 1 < end && (row + 1) % d.rows.positions != 0;
    (is_pair ? ConvolveRows<2> : ConvolveRows<1>)(d, row, source, filters, epilogue, result);
    row += is_pair ? 2 : 1;
  }
}

void AddFilterGradients3x3(const Depthwise& depthwise, int64_t begin, int64_t end, const void* x,
                           Rows dy, float* sums) {
  const Depthwise d = depthwise;
  const int64_t width = d.columns.positions;
  for (int64_t row = begin; row < end; ++row) {
    RowFetcher next_x(x, NewSourceOf(d, row + 1));
    RowFetcher next_dy(dy.data, (row + 1) * width * dy.step);
    ForEachVector(d.channels, [&](int64_t channel, auto lanes) DOPPIO_INLINE_LAMBDA {
      const SourceRows<kTaps> rows(d, x, row, channel);
      const Element* gradients = Elements(dy.data) + row * width * dy.step + channel;
      Vec terms[kTaps][kTaps] = {};
      // The gradients of the results whose windows have this column as their first, second and
      // last.
      Vec takers[kTaps] = {};
      for (int64_t column = 0; column < width + kTaps - 1; ++column) {
        Vec inputs[kTaps];
        rows.Load(column - d.across.pad, lanes, inputs);
        takers[2] = takers[1];
        takers[1] = takers[0];
        takers[0] = Vec{};
        if (column < width) {
          takers[0] = lanes.Load(gradients + column * dy.step);
          next_x.Step<1>();
          next_dy.Step<1>();
        }
        DOPPIO_UNROLL
        for (int k = 0; k < kTaps; ++k) {
          DOPPIO_UNROLL
          for (int tap = 0; tap < kTaps; ++tap) terms[k][tap] += inputs[k] * takers[tap];
        }
      }
      DOPPIO_UNROLL
      for (int tap = 0; tap < kTaps * kTaps; ++tap) {
        float* sum = sums + tap * d.tap_step + channel;
        lanes.Store(sum, lanes.Load(sum) + terms[tap / kTaps][tap % kTaps]);
      }
    });
  }
}

}  // namespace doppio::simd::DOPPIO_ISA
