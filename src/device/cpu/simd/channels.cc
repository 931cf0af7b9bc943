// Sums and affine maps by channel. All read memory front to back, once.

#include "device/cpu/simd/table.h"
#include "device/cpu/simd/vec.h"

namespace doppio::simd::DOPPIO_ISA {
namespace {

// One vector of channels in a few rows, which share what is loaded or stored for those channels.
template <int Count, typename Lanes>
struct Column {
  int64_t first_row;
  int64_t channel;
  Lanes lanes;

  template <typename Body>
  DOPPIO_INLINE void ForEachRow(Body body) const {
    DOPPIO_UNROLL
    for (int i = 0; i < Count; ++i) body(first_row + i);
  }
  DOPPIO_INLINE Vec Load(Rows rows, int64_t row) const {
    return lanes.Load(Elements(rows.data) + row * rows.step + channel);
  }
  DOPPIO_INLINE void Store(Rows rows, int64_t row, Vec value) const {
    lanes.Store(Elements(rows.data) + row * rows.step + channel, value);
  }
  DOPPIO_INLINE Vec ByChannel(const float* values, float absent) const {
    return values != nullptr ? lanes.Load(values + channel) : Splat(absent);
  }
  DOPPIO_INLINE void AddTo(float* sums, Vec value) const {
    lanes.Store(sums + channel, lanes.Load(sums + channel) + value);
  }
};

template <int Count, typename Body>
DOPPIO_INLINE void ForEachColumn(int64_t begin, int64_t end, int64_t channels, Body body) {
  for (int64_t row = begin; row < end; row += Count) {
    ForEachVector(channels, [&]<typename Lanes>(int64_t channel, Lanes lanes) DOPPIO_INLINE_LAMBDA {
      body(Column<Count, Lanes>{row, channel, lanes});
    });
  }
}

// Several rows at once spare the sums in memory, but make several streams of reads, which the
// hardware fetches at half the speed unless they are close together.
template <typename Body>
DOPPIO_INLINE void ForEachColumnToSum(int64_t rows, int64_t channels, Body body) {
  const int64_t in_fours = channels * sizeof(Element) <= 256 ? rows / 4 * 4 : 0;
  ForEachColumn<4>(0, in_fours, channels, body);
  ForEachColumn<1>(in_fours, rows, channels, body);
}

// Both directions take the ReLU's sign from the same expression, so they agree on it.
struct LoadedMap {
  template <typename Where>
  DOPPIO_INLINE LoadedMap(const ChannelMap& map, const Where& column)
      : centre(column.ByChannel(map.centre, 0)),
        scale(column.ByChannel(map.scale, 1)),
        shift(column.ByChannel(map.shift, 0)),
        relu(map.relu) {}

  DOPPIO_INLINE Vec Of(Vec x) const { return (x - centre) * scale + shift; }
  DOPPIO_INLINE Vec Gated(Vec dy, Vec x) const { return !relu ? dy : Of(x) > 0 ? dy : Vec{}; }

  Vec centre;
  Vec scale;
  Vec shift;
  bool relu;
};

void Apply(const ChannelMap& how, int64_t rows, int64_t channels, Rows x, Rows addend, Rows y) {
  ForEachColumn<1>(0, rows, channels, [&, how](auto column) DOPPIO_INLINE_LAMBDA {
    const LoadedMap map(how, column);
    column.ForEachRow([&](int64_t row) DOPPIO_INLINE_LAMBDA {
      Vec value = map.Of(column.Load(x, row));
      if (addend.data != nullptr) value += column.Load(addend, row);
      column.Store(y, row, map.relu ? Relu(value) : value);
    });
  });
}

void Gradient(const ChannelGradient& how, int64_t rows, int64_t channels, Rows dy, Rows x,
              Rows addend, Rows dx) {
  ForEachColumn<1>(0, rows, channels, [&, how](auto column) DOPPIO_INLINE_LAMBDA {
    const LoadedMap map(how.forward, column);
    const Vec slope = column.ByChannel(how.slope, 0);
    const Vec offset = column.ByChannel(how.offset, 0);
    column.ForEachRow([&](int64_t row) DOPPIO_INLINE_LAMBDA {
      const Vec input = column.Load(x, row);
      Vec value = (input - map.centre) * slope + offset;
      value += map.Gated(column.Load(dy, row), input) * map.scale;
      if (addend.data != nullptr) value += column.Load(addend, row);
      column.Store(dx, row, value);
    });
  });
}

void AddProducts(const ChannelMap& forward, int64_t rows, int64_t channels, Rows dy, Rows x,
                 float* sums, float* products) {
  if (x.data == nullptr) {
    ForEachColumnToSum(rows, channels, [&](auto column) DOPPIO_INLINE_LAMBDA {
      Vec sum{};
      column.ForEachRow([&](int64_t row) DOPPIO_INLINE_LAMBDA { sum += column.Load(dy, row); });
      column.AddTo(sums, sum);
    });
    return;
  }
  ForEachColumnToSum(rows, channels, [&, forward](auto column) DOPPIO_INLINE_LAMBDA {
    const LoadedMap map(forward, column);
    Vec sum{};
    Vec product{};
    column.ForEachRow([&](int64_t row) DOPPIO_INLINE_LAMBDA {
      const Vec input = column.Load(x, row);
      const Vec value = map.Gated(column.Load(dy, row), input);
      sum += value;
      product += value * (input - map.centre);
    });
    column.AddTo(sums, sum);
    column.AddTo(products, product);
  });
}

void AddMoments(int64_t rows, int64_t channels, Rows x, const float* centre, float* sums,
                float* squares) {
  ForEachColumnToSum(rows, channels, [&](auto column) DOPPIO_INLINE_LAMBDA {
    const Vec around = column.ByChannel(centre, 0);
    Vec sum{};
    Vec square{};
    column.ForEachRow([&](int64_t row) DOPPIO_INLINE_LAMBDA {
      const Vec value = column.Load(x, row) - around;
      sum += value;
      square += value * value;
    });
    column.AddTo(sums, sum);
    column.AddTo(squares, square);
  });
}

}  // namespace

const ChannelKernels kChannels = {Apply, Gradient, AddProducts, AddMoments};

}  // namespace doppio::simd::DOPPIO_ISA
