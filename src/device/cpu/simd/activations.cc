// Activations and LSTM cells, by the formulas that all devices share.

#include "device/activations.h"

#include "device/cpu/simd/math.h"
#include "device/cpu/simd/table.h"

namespace doppio::simd::DOPPIO_ISA {
namespace {

// Calls body(f) with a copy of `function` whose kind the compiler knows.
template <int Kind = 0, typename Body>
DOPPIO_INLINE void WithKnownKind(const Function& function, Body body) {
  constexpr auto kKind = static_cast<ActivationKind>(Kind);
  if constexpr (kKind != ActivationKind::kPower) {
    if (function.kind != kKind) {
      WithKnownKind<Kind + 1>(function, body);
      return;
    }
  }
  body(Function{kKind, function.a, function.b, function.c});
}

DOPPIO_INLINE Element* RowOf(Rows rows, int64_t row) {
  return Elements(rows.data) + row * rows.step;
}

void ApplyFunction(const Function& function, int64_t rows, int64_t columns, Rows x, Rows y) {
  WithKnownKind(function, [&](const Function f) DOPPIO_INLINE_LAMBDA {
    for (int64_t row = 0; row < rows; ++row) {
      ForEachVector(columns, [&](int64_t i, auto lanes) DOPPIO_INLINE_LAMBDA {
        lanes.Store(RowOf(y, row) + i, Activate<VectorMath>(f, lanes.Load(RowOf(x, row) + i)));
      });
    }
  });
}

void FunctionGradient(const Function& function, int64_t rows, int64_t columns, Rows dy, Rows at,
                      Rows dx) {
  WithKnownKind(function, [&](const Function f) DOPPIO_INLINE_LAMBDA {
    for (int64_t row = 0; row < rows; ++row) {
      ForEachVector(columns, [&](int64_t i, auto lanes) DOPPIO_INLINE_LAMBDA {
        const Vec slope = SlopeOf<VectorMath>(f, lanes.Load(RowOf(at, row) + i));
        lanes.Store(RowOf(dx, row) + i, lanes.Load(RowOf(dy, row) + i) * slope);
      });
    }
  });
}

void Rectify(const float* slopes, int64_t rows, int64_t channels, Rows x, Rows y) {
  for (int64_t row = 0; row < rows; ++row) {
    ForEachVector(channels, [&](int64_t c, auto lanes) DOPPIO_INLINE_LAMBDA {
      const Vec value = lanes.Load(RowOf(x, row) + c);
      lanes.Store(RowOf(y, row) + c, value > 0 ? value : value * lanes.Load(slopes + c));
    });
  }
}

void RectifierGradient(const float* slopes, int64_t rows, int64_t channels, Rows dy, Rows x,
                       Rows dx, float* sums) {
  for (int64_t row = 0; row < rows; ++row) {
    ForEachVector(channels, [&](int64_t c, auto lanes) DOPPIO_INLINE_LAMBDA {
      const Vec input = lanes.Load(RowOf(x, row) + c);
      const Vec value = lanes.Load(RowOf(dy, row) + c);
      lanes.Store(sums + c, lanes.Load(sums + c) + value * (input > 0 ? Vec{} : input));
      if (dx.data == nullptr) return;
      lanes.Store(RowOf(dx, row) + c, input > 0 ? value : value * lanes.Load(slopes + c));
    });
  }
}

template <typename Lanes>
DOPPIO_INLINE LstmUnit<VectorMath, Vec> UnitsAt(const LstmRow& row, int64_t i, Lanes lanes) {
  const auto gate = [&](int index) DOPPIO_INLINE_LAMBDA {
    return lanes.Load(row.gates + index * row.units + i);
  };
  return {{gate(0), gate(1), gate(2), gate(3)}, lanes.Load(row.previous + i), row.carry};
}

void LstmForward(const LstmRow& row, float* c, float* h) {
  ForEachVector(row.units, [&](int64_t i, auto lanes) DOPPIO_INLINE_LAMBDA {
    const auto unit = UnitsAt(row, i, lanes);
    lanes.Store(c + i, unit.c);
    lanes.Store(h + i, unit.h());
  });
}

void LstmBackward(const LstmRow& row, const float* dc, const float* dh, float* dgates,
                  float* dprevious) {
  ForEachVector(row.units, [&](int64_t i, auto lanes) DOPPIO_INLINE_LAMBDA {
    Vec to_previous;
    const LstmGates<Vec> slopes =
        UnitsAt(row, i, lanes)
            .Backward(dc != nullptr ? lanes.Load(dc + i) : Vec{},
                      dh != nullptr ? lanes.Load(dh + i) : Vec{}, to_previous);
    lanes.Store(dgates + i, slopes.input);
    lanes.Store(dgates + row.units + i, slopes.forget);
    lanes.Store(dgates + 2 * row.units + i, slopes.output);
    lanes.Store(dgates + 3 * row.units + i, slopes.candidate);
    lanes.Store(dprevious + i, to_previous);
  });
}

}  // namespace

const ActivationKernels kActivations = {ApplyFunction,     FunctionGradient, Rectify,
                                        RectifierGradient, LstmForward,      LstmBackward};

}  // namespace doppio::simd::DOPPIO_ISA
