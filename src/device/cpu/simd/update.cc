// Scaling, decay, history and the change of a weight in one pass, the norms that may precede
// it, and Muon's products. Ranks must agree to the last bit, so this file is compiled without fused
// multiply-adds, and no sum's order depends on the width of a vector.

#include "device/cpu/simd/table.h"
#include "device/cpu/simd/vec.h"
#include "device/update_step.h"

namespace doppio::simd::DOPPIO_ISA {
namespace {

using Kind = UpdateRule::Kind;

template <typename Lanes>
DOPPIO_INLINE Vec GradientAt(const WeightUpdate& u, int64_t i, Lanes lanes) {
  return u.has_gradient ? u.gradient_scale * lanes.Load(u.gradients + i) : Vec{};
}

struct Moved {
  Vec step;
  Vec history;
  Vec second;
};

template <Kind Rule, typename Lanes>
DOPPIO_INLINE Moved Move(const WeightUpdate& u, float rate, Vec weights, int64_t i, Lanes lanes) {
  constexpr bool kHasSecond = HistoryDepth(Rule) == 2;
  Vec history = lanes.Load(u.history + i);
  Vec second = kHasSecond ? lanes.Load(u.second_history + i) : Vec{};
  const Vec step =
      UpdateStep<Rule>(u.rule, u.corrections, rate, u.decay, weights, GradientAt(u, i, lanes),
                       history, second, [](Vec x) { return Sqrt(x); });
  return {step, history, second};
}

// Sums the squares of load(i, lanes) over `count` floats. Float i goes to partial sum i % kSums.
template <typename Load>
DOPPIO_INLINE double SumSquaresOf(int64_t count, Load load) {
  constexpr int kSums = 32;
  Vec sums[kSums / kLanes] = {};
  int64_t done = 0;
  for (; done + kSums <= count; done += kSums) {
    DOPPIO_UNROLL
    for (int i = 0; i < kSums / kLanes; ++i) {
      const Vec value = load(done + i * kLanes, Whole{});
      sums[i] += value * value;
    }
  }
  float rest[kSums] = {};
  ForEachVector(count - done, [&](int64_t i, auto lanes) DOPPIO_INLINE_LAMBDA {
    lanes.Store(rest + i, load(done + i, lanes));
  });
  double total = 0;
  DOPPIO_UNROLL
  for (int i = 0; i < kSums / kLanes; ++i) {
    const Vec value = Whole::Load(rest + i * kLanes);
    const Vec sum = sums[i] + value * value;
    for (int lane = 0; lane < kLanes; ++lane) total += sum[lane];
  }
  return total;
}

double SumOfSquares(int64_t count, const float* x) {
  return SumSquaresOf(
      count, [&](int64_t i, auto lanes) DOPPIO_INLINE_LAMBDA { return lanes.Load(x + i); });
}

BlobSquares Measure(int64_t count, const WeightUpdate& update) {
  const WeightUpdate u = update;
  const auto direction = [&](int64_t i, auto lanes) DOPPIO_INLINE_LAMBDA {
    return u.rule.kind == Kind::kLamb
               ? Move<Kind::kAdamW>(u, 1, lanes.Load(u.weights + i), i, lanes).step
               : GradientAt(u, i, lanes);
  };
  return {SumOfSquares(count, u.weights), SumSquaresOf(count, direction)};
}

template <Kind Rule>
void ApplyRule(int64_t count, const WeightUpdate& update) {
  constexpr bool kHasSecond = HistoryDepth(Rule) == 2;
  const WeightUpdate u = update;
  ForEachVector(count, [&](int64_t i, auto lanes) DOPPIO_INLINE_LAMBDA {
    const Vec weights = lanes.Load(u.weights + i);
    const Moved moved = Move<Rule>(u, u.rate, weights, i, lanes);
    lanes.Store(u.history + i, moved.history);
    if (kHasSecond) lanes.Store(u.second_history + i, moved.second);
    lanes.Store(u.weights + i, weights - moved.step);
    if (u.rule.keep_step) lanes.Store(u.gradients + i, moved.step);
  });
}

void Apply(int64_t count, const WeightUpdate& update) {
  using Function = void (*)(int64_t, const WeightUpdate&);
  constexpr Function kByKind[] = {ApplyRule<Kind::kSgd>,      ApplyRule<Kind::kNesterov>,
                                  ApplyRule<Kind::kAdaGrad>,  ApplyRule<Kind::kRmsProp>,
                                  ApplyRule<Kind::kAdaDelta>, ApplyRule<Kind::kAdam>,
                                  ApplyRule<Kind::kAdamW>,    ApplyRule<Kind::kAdamW>};
  kByKind[static_cast<int>(update.rule.kind)](count, update);
}

void MoveAverage(int64_t count, const float* weights, float share, float* average) {
  ForEachVector(count, [&](int64_t i, auto lanes) DOPPIO_INLINE_LAMBDA {
    lanes.Store(average + i, MovedAverage(lanes.Load(average + i), lanes.Load(weights + i), share));
  });
}

// A tile of C is 6 rows of 4 vectors with 32 registers, or of 2 with 16. That leaves room for a row
// of B, an element of A and their product. A block of 96 rows of B then takes at most 24 KiB of L1.
// A tile goes on from the sums that the block before has stored, so no cut changes their order.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kRegisters / 8;
constexpr int64_t kBlockDepth = 96;

template <int Height, int Width>
DOPPIO_INLINE void MultiplyTile(const OrderedProduct& p, int64_t row, int64_t column,
                                int64_t begin) {
  float* c = p.c + row * p.step + column;
  Vec sums[Height][Width];
  DOPPIO_UNROLL
  for (int i = 0; i < Height * Width; ++i) {
    sums[i / Width][i % Width] =
        begin == 0 ? Vec{} : Whole::Load(c + i / Width * p.step + i % Width * kLanes);
  }
  const float* a = p.a + row * p.a_row_step + begin * p.a_depth_step;
  const float* b = p.b + begin * p.step + column;
  for (int64_t left = Min(kBlockDepth, p.depth - begin); left > 0; --left) {
    Vec of_b[Width];
    DOPPIO_UNROLL
    for (int j = 0; j < Width; ++j) of_b[j] = Whole::Load(b + j * kLanes);
    DOPPIO_UNROLL
    for (int i = 0; i < Height; ++i) {
      const Vec of_a = Splat(a[i * p.a_row_step]);
      DOPPIO_UNROLL
      for (int j = 0; j < Width; ++j) sums[i][j] += of_a * of_b[j];
    }
    a += p.a_depth_step;
    b += p.step;
  }
  DOPPIO_UNROLL
  for (int i = 0; i < Height * Width; ++i) {
    Whole::Store(c + i / Width * p.step + i % Width * kLanes, sums[i / Width][i % Width]);
  }
}

template <int Width>
void MultiplyPanel(const OrderedProduct& product, int64_t column, int64_t begin) {
  const OrderedProduct p = product;
  int64_t row = 0;
  for (; row + kTileRows <= p.rows; row += kTileRows)
    MultiplyTile<kTileRows, Width>(p, row, column, begin);
  for (; row < p.rows; ++row) MultiplyTile<1, Width>(p, row, column, begin);
}

void Multiply(const OrderedProduct& p) {
  for (int64_t begin = 0; begin < p.depth; begin += kBlockDepth) {
    int64_t column = 0;
    for (; column + kTileVectors * kLanes <= p.columns; column += kTileVectors * kLanes) {
      MultiplyPanel<kTileVectors>(p, column, begin);
    }
    for (; column < p.columns; column += kLanes) MultiplyPanel<1>(p, column, begin);
  }
}

}  // namespace

const UpdateKernels kUpdate = {SumOfSquares, Measure, Apply, MoveAverage, Multiply};

}  // namespace doppio::simd::DOPPIO_ISA
