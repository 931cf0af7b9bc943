// Sums and affine maps by channel. All read memory front to back, once.

#include "device/activations.h"
#include "device/cpu/simd/math.h"
#include "device/cpu/simd/table.h"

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

// Several rows at once share the loads and stores by channel, but make several streams of reads,
// which the hardware fetches at half the speed unless they are close together.
template <typename Body>
DOPPIO_INLINE void ForEachColumnInGroups(int64_t rows, int64_t channels, Body body) {
  const int64_t in_fours = channels * sizeof(Element) <= 256 ? rows / 4 * 4 : 0;
  ForEachColumn<4>(0, in_fours, channels, body);
  ForEachColumn<1>(in_fours, rows, channels, body);
}

// What follows the affine map. All but the last are known to the compiler, and so cost no test in
// the loops.
enum class Tail { kNone, kRelu, kKnownFunction, kAnyFunction };

template <Tail Kind, ActivationKind Which = ActivationKind{}>
struct KnownTail {
  static constexpr bool kIsFunction = Kind == Tail::kKnownFunction || Kind == Tail::kAnyFunction;
};

template <typename Body>
DOPPIO_INLINE void WithTailOf(const ChannelMap& map, Body body) {
  using enum ActivationKind;
  if (map.function == nullptr) {
    map.relu ? body(KnownTail<Tail::kRelu>{}) : body(KnownTail<Tail::kNone>{});
    return;
  }
  // These are the usual ones after BatchNorm.
  switch (map.function->kind) {
    case kSwish:
      body(KnownTail<Tail::kKnownFunction, kSwish>{});
      break;
    case kGelu:
      body(KnownTail<Tail::kKnownFunction, kGelu>{});
      break;
    case kHardSwish:
      body(KnownTail<Tail::kKnownFunction, kHardSwish>{});
      break;
    case kClip:
      body(KnownTail<Tail::kKnownFunction, kClip>{});
      break;
    default:
      body(KnownTail<Tail::kAnyFunction>{});
  }
}

// These are not inlined, since each holds the code of all functions.
[[gnu::noinline]] Vec AnyActivation(const Function& f, Vec x) { return Activate<VectorMath>(f, x); }
[[gnu::noinline]] Vec AnySlope(const Function& f, Vec x) { return SlopeAtInput<VectorMath>(f, x); }

// Both directions take the tail's input from the same expression, so they agree on its sign.
template <Tail Kind, ActivationKind Which>
struct LoadedMap {
  template <typename Where>
  DOPPIO_INLINE LoadedMap(KnownTail<Kind, Which> /*tail*/, const ChannelMap& map,
                          const Where& column)
      : centre(column.ByChannel(map.centre, 0)),
        scale(column.ByChannel(map.scale, 1)),
        shift(column.ByChannel(map.shift, 0)),
        function(map.function) {}

  DOPPIO_INLINE Vec Of(Vec x) const { return (x - centre) * scale + shift; }
  DOPPIO_INLINE Function Known() const { return {Which, function->a, function->b}; }

  DOPPIO_INLINE Vec Finished(Vec value) const {
    if constexpr (Kind == Tail::kRelu) return Relu(value);
    if constexpr (Kind == Tail::kKnownFunction) return Activate<VectorMath>(Known(), value);
    if constexpr (Kind == Tail::kAnyFunction) return AnyActivation(*function, value);
    return value;
  }

  // Returns the gradient before the tail.
  DOPPIO_INLINE Vec Gated(Vec dy, Vec x) const {
    if constexpr (Kind == Tail::kRelu) return Of(x) > 0 ? dy : Vec{};
    if constexpr (Kind == Tail::kKnownFunction)
      return dy * SlopeAtInput<VectorMath>(Known(), Of(x));
    if constexpr (Kind == Tail::kAnyFunction) return dy * AnySlope(*function, Of(x));
    return dy;
  }

  Vec centre;
  Vec scale;
  Vec shift;
  const Function* function;
};

void Apply(const ChannelMap& how, int64_t rows, int64_t channels, Rows x, Rows addend, Rows y) {
  WithTailOf(how, [&](auto tail) DOPPIO_INLINE_LAMBDA {
    ForEachColumnInGroups(rows, channels, [&, how](auto column) DOPPIO_INLINE_LAMBDA {
      const LoadedMap map(tail, how, column);
      column.ForEachRow([&](int64_t row) DOPPIO_INLINE_LAMBDA {
        Vec value = map.Of(column.Load(x, row));
        if (addend.data != nullptr) value += column.Load(addend, row);
        column.Store(y, row, map.Finished(value));
      });
    });
  });
}

void Gradient(const ChannelGradient& how, int64_t rows, int64_t channels, Rows dy, Rows x,
              Rows addend, Rows dx) {
  WithTailOf(how.forward, [&](auto tail) DOPPIO_INLINE_LAMBDA {
    ForEachColumnInGroups(rows, channels, [&, how](auto column) DOPPIO_INLINE_LAMBDA {
      const LoadedMap map(tail, how.forward, column);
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
  });
}

void AddProducts(const ChannelMap& forward, int64_t rows, int64_t channels, Rows dy, Rows x,
                 Rows gated, float* sums, float* products) {
  if (x.data == nullptr) {
    ForEachColumnInGroups(rows, channels, [&](auto column) DOPPIO_INLINE_LAMBDA {
      Vec sum{};
      column.ForEachRow([&](int64_t row) DOPPIO_INLINE_LAMBDA { sum += column.Load(dy, row); });
      column.AddTo(sums, sum);
    });
    return;
  }
  WithTailOf(forward, [&](auto tail) DOPPIO_INLINE_LAMBDA {
    ForEachColumnInGroups(rows, channels, [&, forward](auto column) DOPPIO_INLINE_LAMBDA {
      const LoadedMap map(tail, forward, column);
      Vec sum{};
      Vec product{};
      column.ForEachRow([&](int64_t row) DOPPIO_INLINE_LAMBDA {
        const Vec input = column.Load(x, row);
        const Vec value = map.Gated(column.Load(dy, row), input);
        if (decltype(tail)::kIsFunction && gated.data != nullptr) column.Store(gated, row, value);
        sum += value;
        product += value * (input - map.centre);
      });
      column.AddTo(sums, sum);
      column.AddTo(products, product);
    });
  });
}

void AddMoments(int64_t rows, int64_t channels, Rows x, const float* centre, float* sums,
                float* squares) {
  ForEachColumnInGroups(rows, channels, [&](auto column) DOPPIO_INLINE_LAMBDA {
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
