// The order of every sum is written out, and the file is compiled without fused multiply-adds, so
// neither the vector width nor the instruction set can change a result. Nor can a thread's way with
// denormals, which are also slow: tiny factors are set to zero, so none arises.

#include "comm/compress/low_rank_matrix.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/float_count.h"

namespace doppio {
namespace {

// Their product's last digit is still a normal float.
constexpr float kLeastGradient = 0x1p-70F;
constexpr float kLeastInUnitVector = 0x1p-32F;
// A column of which less is left beside the earlier ones is their rounding error.
constexpr double kLeastNewShare = 0x1p-22;
constexpr float kNoise = 0x1p-20F;

float ZeroBelow(float least, float value) { return std::abs(value) < least ? 0 : value; }

bool AllFinite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

template <typename Real>
Real Dot(const Real* a, const Real* b, int64_t count) {
  constexpr int kLanes = 64 / sizeof(Real);  // Four short vectors, to hide an addition's latency.
  std::array<Real, kLanes> sums{};
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  Real sum = std::accumulate(sums.begin(), sums.end(), Real{0});
  for (; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

// Adds `count` vectors of the target's size, which follow each other in `vectors`, each times
// `weight` of its index. Four go together, so the target is read and written a quarter as often.
template <typename Weight>
void AddCombination(std::span<float> target, const float* vectors, int64_t count, Weight weight) {
  const int64_t size = std::ssize(target);
  int64_t k = 0;
  for (; k + 4 <= count; k += 4, vectors += 4 * size) {
    const std::array<float, 4> w = {weight(k), weight(k + 1), weight(k + 2), weight(k + 3)};
    for (int64_t i = 0; i < size; ++i) {
      target[i] += (w[0] * vectors[i] + w[1] * vectors[size + i]) +
                   (w[2] * vectors[2 * size + i] + w[3] * vectors[3 * size + i]);
    }
  }
  for (; k < count; ++k, vectors += size) {
    const float w = weight(k);
    for (int64_t i = 0; i < size; ++i) target[i] += w * vectors[i];
  }
}

// Gram and Schmidt's method on finite columns of `size` floats. It works in doubles, where no
// square overflows, and a column that is nearly cancelled still ends orthogonal to the others. One
// that brings no new direction becomes zero.
void Orthonormalize(std::span<float> columns, int64_t size) {
  std::vector<double> wide(columns.size());
  std::ranges::transform(columns, wide.begin(),
                         [](float value) { return ZeroBelow(0x1p-126F, value); });
  for (double* column = wide.data(); column != wide.data() + wide.size(); column += size) {
    const double whole = std::sqrt(Dot(column, column, size));
    for (const double* earlier = wide.data(); earlier != column; earlier += size) {
      const double along = Dot(column, earlier, size);
      for (int64_t i = 0; i < size; ++i) column[i] -= along * earlier[i];
    }
    const double left = std::sqrt(Dot(column, column, size));
    const double scale = left > kLeastNewShare * whole ? 1 / left : 0;
    for (int64_t i = 0; i < size; ++i) column[i] *= scale;
  }
  std::ranges::transform(wide, columns.begin(), [](double value) {
    return ZeroBelow(kLeastInUnitVector, static_cast<float>(value));
  });
}

}  // namespace

LowRankMatrix::LowRankMatrix(int64_t rows, int64_t columns, int64_t rank, RandomStream random)
    : rows_(rows),
      columns_(columns),
      rank_(rank),
      random_(random),
      unsent_(rows * columns),
      p_(p_count()),
      q_(q_count()),
      own_q_(q_count()) {}

void LowRankMatrix::ShareOfP(std::span<const float> gradient, std::span<float> p) {
  PrepareQ();
  for (int64_t row = 0; row < rows_; ++row) {
    float* unsent = &unsent_[row * columns_];
    const float* fresh = &gradient[row * columns_];
    for (int64_t i = 0; i < columns_; ++i) {
      unsent[i] = ZeroBelow(kLeastGradient, unsent[i] + fresh[i]);
    }
    for (int64_t k = 0; k < rank_; ++k) {
      p[k * rows_ + row] = Dot(unsent, &q_[k * columns_], columns_);
    }
  }
}

void LowRankMatrix::ShareOfQ(std::span<const float> summed_p, std::span<float> q) {
  p_is_finite_ = AllFinite(summed_p);
  std::ranges::fill(own_q_, 0.0F);
  if (p_is_finite_) {
    std::ranges::copy(summed_p, p_.begin());
    Orthonormalize(p_, rows_);
    // A few rows at a time, which stay in the cache for all of Q's columns.
    for (int64_t first = 0; first < rows_; first += 4) {
      for (int64_t k = 0; k < rank_; ++k) {
        AddCombination(std::span(own_q_).subspan(k * columns_, columns_),
                       &unsent_[first * columns_], std::min<int64_t>(rows_ - first, 4),
                       [&](int64_t row) { return p_[k * rows_ + first + row]; });
      }
    }
  }
  for (float& value : own_q_) value = ZeroBelow(kLeastGradient, value);
  std::ranges::copy(own_q_, q.begin());
}

void LowRankMatrix::Expand(std::span<const float> summed_q, std::span<float> gradient) {
  if (!p_is_finite_ || !AllFinite(summed_q)) {
    std::ranges::fill(gradient, std::numeric_limits<float>::quiet_NaN());
    std::ranges::fill(unsent_, 0.0F);
    std::ranges::fill(q_, 0.0F);
    return;
  }
  std::ranges::transform(summed_q, q_.begin(),
                         [](float value) { return ZeroBelow(kLeastGradient, value); });
  for (int64_t row = 0; row < rows_; ++row) {
    const std::span<float> result = gradient.subspan(row * columns_, columns_);
    std::ranges::fill(result, 0.0F);
    AddCombination(result, q_.data(), rank_, [&](int64_t k) { return p_[k * rows_ + row]; });
    // Each host takes off its own share. Were it an equal share of the sum, what the hosts keep
    // would add up to the same, but drift apart without bound.
    AddCombination(std::span(unsent_).subspan(row * columns_, columns_), own_q_.data(), rank_,
                   [&](int64_t k) { return -p_[k * rows_ + row]; });
  }
}

std::vector<float> LowRankMatrix::CommonState() const {
  std::vector<float> state = q_;
  for (const float part : CountAsFloats(static_cast<int64_t>(draws_))) state.push_back(part);
  return state;
}

void LowRankMatrix::Restore(std::span<const float> common, std::span<const float> unsent) {
  if (unsent.size() == unsent_.size()) std::ranges::copy(unsent, unsent_.begin());
  if (common.size() != q_.size() + 2) return;
  std::ranges::copy(common.first(q_.size()), q_.begin());
  draws_ = CountOfFloats(common.last<2>());
}

// Only the span of Q matters, and unit columns keep P at the scale of the gradients. Power
// iteration never leaves a direction's exact zero, so a trace of noise is added. It is all there is
// in the first step, and after a gradient of zeros.
void LowRankMatrix::PrepareQ() {
  Orthonormalize(q_, columns_);
  for (float& value : q_) {
    value = ZeroBelow(kLeastInUnitVector, value + kNoise * (random_.Uniform(draws_++) - 0.5F));
  }
}

}  // namespace doppio
