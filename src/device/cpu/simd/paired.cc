// A matrix product by Winograd's inner product of 1968, for CPUs whose adders idle in a plain one:
//
//   a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1
//
// The last two terms belong to one row or one column, and are summed while packing. Each step takes
// one such pair and one plain term, so two additions and two FMAs do the work of three FMAs.
// Scaling:  a sum keeps only the digits of its larger term, so packing scales each row of A and
//           each column of B to length 1. Every other pair has a1 and b1 negated, or a0 a1 would
//           pile up over positive activations.
// Zeros:    a result that is no larger than its own rounding errors becomes 0.
// Layout:   a strip has its lanes' lengths, their sums over pairs, and a vector for each depth.
// Blocking: with 32 registers a tile is 8 x 2 vectors: 16 sums, 6 for B, 3 for A, and room for the
//           additions in flight. A strip of A stays in L1 while those of B pass by.

#include "device/cpu/simd/epilogue.h"
#include "device/cpu/simd/lookahead.h"
#include "device/cpu/simd/table.h"

namespace doppio::simd::DOPPIO_ISA {
namespace {

constexpr int kHeight = kLanes == 16 ? 8 : 4;
constexpr int64_t kHeaderFloats = int64_t{kStripHeaderVectors} * kLanes;
constexpr int64_t kStepFloats = int64_t{kPairedStep} * kLanes;

DOPPIO_INLINE int64_t StepsOf(int64_t depth) { return (depth + kPairedStep - 1) / kPairedStep; }

// The length of each lane. Several sums hide the latency of their additions.
struct Lengths {
  static constexpr int kChains = 4;
  Vec squares[kChains] = {};
  Vec largest[kChains] = {};

  DOPPIO_INLINE void Add(int chain, Vec value) {
    squares[chain] += value * value;
    largest[chain] = Abs(value) > largest[chain] ? Abs(value) : largest[chain];
  }

  // Where the squares leave the range of floats, the largest value stands in.
  DOPPIO_INLINE Vec Total() const {
    const Vec sum = squares[0] + squares[1] + squares[2] + squares[3];
    Vec most = largest[0];
    DOPPIO_UNROLL
    for (const Vec& other : largest) most = other > most ? other : most;
    most = most > 0x1p120F ? Splat(0x1p120F) : most;
    return sum > 0x1p-100F && sum < __FLT_MAX__ ? Sqrt(sum) : most;
  }
};

// Scales the values that lie in the strip already, and writes its header.
void Normalize(Vec lengths, int64_t depth, float* strip) {
  float* values = strip + kHeaderFloats;
  const int64_t steps = StepsOf(depth);
  for (int64_t k = depth; k < steps * kPairedStep; ++k) Whole::Store(values + k * kLanes, Vec{});
  const Vec scale = lengths >= __FLT_MIN__ ? 1 / lengths : Vec{};
  Vec signed_scale = scale;
  Vec pairs{};
  for (int64_t step = 0; step < steps; ++step, values += kStepFloats) {
    const Vec first = Whole::Load(values) * scale;
    const Vec second = Whole::Load(values + kLanes) * signed_scale;
    Whole::Store(values, first);
    Whole::Store(values + kLanes, second);
    Whole::Store(values + 2 * kLanes, Whole::Load(values + 2 * kLanes) * scale);
    pairs -= first * second;
    signed_scale = -signed_scale;
  }
  Whole::Store(strip, lengths);
  Whole::Store(strip + kLanes, pairs);
}

void PackRows(const StripSource& source, float* strip) {
  const StripSource s = source;
  const float* rows[kLanes];
  // Lanes past the end repeat the last row; their results are never stored.
  for (int i = 0; i < kLanes; ++i) rows[i] = s.data + s.rows[Min(i, s.lanes - 1)];
  Lengths lengths;
  ForEachVector(s.depth, [&](int64_t first, auto lanes) DOPPIO_INLINE_LAMBDA {
    const Vec factors = s.factors != nullptr ? lanes.Load(s.factors + first) : Splat(1);
    Vec block[kLanes];
    DOPPIO_UNROLL
    for (int i = 0; i < kLanes; ++i) block[i] = lanes.Load(rows[i] + first) * factors;
    Transpose(block);
    DOPPIO_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      if (first + i >= s.depth) break;
      lengths.Add(i % Lengths::kChains, block[i]);
      Whole::Store(strip + kHeaderFloats + (first + i) * kLanes, block[i]);
    }
  });
  Normalize(lengths.Total(), s.depth, strip);
}

void PackColumns(const StripSource& source, float* strip) {
  const StripSource s = source;
  Lengths lengths;
  ForEachVector(s.lanes, [&](int64_t /*first*/, auto lanes) DOPPIO_INLINE_LAMBDA {
    for (int64_t first = 0; first < s.depth; first += Lengths::kChains) {
      DOPPIO_UNROLL
      for (int chain = 0; chain < Lengths::kChains; ++chain) {
        const int64_t k = first + chain;
        if (k >= s.depth) break;
        Vec value = lanes.Load(s.data + s.rows[k]);
        if (s.factors != nullptr) value *= s.factors[k];
        lengths.Add(chain, value);
        Whole::Store(strip + kHeaderFloats + k * kLanes, value);
      }
    }
  });
  Normalize(lengths.Total(), s.depth, strip);
}

// `a` points at the tile's first lane in its strip.
template <int Vectors>
DOPPIO_INLINE void SumTile(const PairedProduct& p, const float* a, const float* b,
                           Vec (&sums)[kHeight][Vectors]) {
  const int64_t strip_step = p.strip_step;
  DOPPIO_UNROLL
  for (int i = 0; i < kHeight; ++i) {
    DOPPIO_UNROLL
    for (int j = 0; j < Vectors; ++j) {
      sums[i][j] = a[kLanes + i] + Whole::Load(b + j * strip_step + kLanes);
    }
  }
  const int64_t steps = StepsOf(p.depth);
  Fetch fetch = NextFetch(p.lookahead, steps);
  a += kHeaderFloats;
  b += kHeaderFloats;
  const float* end = a + steps * kStepFloats;
  do {
    __builtin_prefetch(fetch.next, 0, 2);
    fetch.next += fetch.step;
    Vec terms[Vectors][kPairedStep];
    DOPPIO_UNROLL
    for (int j = 0; j < Vectors; ++j) {
      DOPPIO_UNROLL
      for (int k = 0; k < kPairedStep; ++k) {
        terms[j][k] = Whole::Load(b + j * strip_step + k * kLanes);
      }
    }
    DOPPIO_UNROLL
    for (int i = 0; i < kHeight; ++i) {
      const Vec first = Splat(a[i]);
      const Vec second = Splat(a[kLanes + i]);
      const Vec third = Splat(a[2 * kLanes + i]);
      DOPPIO_UNROLL
      for (int j = 0; j < Vectors; ++j) {
        sums[i][j] += (first + terms[j][1]) * (second + terms[j][0]);
        sums[i][j] += third * terms[j][2];
      }
    }
    a += kStepFloats;
    b += kStepFloats;
  } while (a != end);
}

template <int Vectors, typename LastLanes>
[[gnu::noinline]] void MultiplyTile(const PairedProduct& p, int64_t row, int64_t column,
                                    LastLanes last) {
  constexpr float kRounding = 0x1p-22F;
  const float* a = p.a + row / kLanes * p.strip_step + row % kLanes;
  const float* b = p.b + column / kLanes * p.strip_step;
  const int64_t rows = Min(kHeight, p.rows - row);
  const int64_t* c_rows = p.c_rows + row;
  const auto fetch = [&](const void* matrix) DOPPIO_INLINE_LAMBDA {
    for (int64_t i = 0; i < rows; ++i) {
      DOPPIO_UNROLL
      for (int j = 0; j < Vectors; ++j) {
        __builtin_prefetch(static_cast<const float*>(matrix) + c_rows[i] + column + j * kLanes);
      }
    }
  };
  fetch(p.c);
  if (p.epilogue.addend != nullptr && p.epilogue.addend != p.c) fetch(p.epilogue.addend);
  if (p.epilogue.gate != nullptr) fetch(p.epilogue.gate);

  Vec sums[kHeight][Vectors];
  SumTile(p, a, b, sums);

  const Epilogue epilogue = p.epilogue;
  const float* earlier = p.earlier;
  float* c = p.c;
  DOPPIO_UNROLL
  for (int i = 0; i < kHeight; ++i) {
    if (i >= rows) break;
    const auto store = [&](int j, auto lanes) DOPPIO_INLINE_LAMBDA {
      const int64_t channel = column + j * kLanes;
      Vec value = Abs(sums[i][j]) < kRounding ? Vec{} : sums[i][j];
      value = value * a[i] * Whole::Load(b + j * p.strip_step);
      if (earlier != nullptr) value += Whole::Load(earlier + (row + i) * p.earlier_step + channel);
      const int64_t at = c_rows[i] + channel;
      lanes.Store(c + at, Finish(value, epilogue, channel, at, lanes));
    };
    if constexpr (Vectors == 2) store(0, Whole{});
    store(Vectors - 1, last);
  }
}

void Multiply(const PairedProduct& p) {
  for (int64_t strip = 0; strip < p.rows; strip += kLanes) {
    for (int64_t column = 0; column < p.columns; column += 2 * kLanes) {
      const int64_t columns = p.columns - column;
      for (int64_t row = strip; row < Min(strip + kLanes, p.rows); row += kHeight) {
        if (columns >= 2 * kLanes) {
          MultiplyTile<2>(p, row, column, Whole{});
        } else if (columns > kLanes) {
          MultiplyTile<2>(p, row, column, Part(columns - kLanes));
        } else {
          MultiplyTile<1>(p, row, column, Part(columns));
        }
      }
    }
  }
}

}  // namespace

const PairedKernels kPaired = {PackRows, PackColumns, Multiply};

}  // namespace doppio::simd::DOPPIO_ISA
