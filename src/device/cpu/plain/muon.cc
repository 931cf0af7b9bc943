#include "device/cpu/plain/muon.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/shape.h"
#include "device/cpu/parallel.h"

namespace doppio::plain {
namespace {

// A strip is the rows of Y that are transposed together, and whose squares make one partial sum.
constexpr int64_t kStripRows = 64;
// A product's tasks are whole tiles and whole vectors of every instruction set.
constexpr int64_t kTaskRows = 48;
constexpr int64_t kTaskColumns = 64;

}  // namespace

MuonMatrix::MuonMatrix(const MuonShape& shape, const simd::UpdateKernels& kernels, int threads)
    : shape_(shape),
      kernels_(kernels),
      threads_(shape.rows * shape.columns < kElementGrain ? 1 : threads),
      length_(shape.long_side()),
      width_(shape.short_side()),
      padded_(RoundUp(width_, simd::kOrderedColumns)),
      // With an odd number of cache lines in a row, a column lies in all sets of the cache.
      step_(padded_ | simd::kOrderedColumns),
      strips_(CeilDiv(length_, kStripRows)) {}

// The workspace holds Y twice, two square matrices, and the strips' sums.
int64_t MuonMatrix::workspace_floats() const {
  return 2 * (length_ + width_) * step_ +
         strips_ * int64_t{sizeof(simd::BlobSquares) / sizeof(float)};
}

double MuonMatrix::cost() const { return static_cast<double>(length_ * width_) * padded_; }

// Calls body(index in the blob, index in Y) for a strip, in the order of the blob.
template <typename Body>
void MuonMatrix::ForEachElement(int64_t strip, const Body& body) const {
  const int64_t begin = strip * kStripRows;
  const int64_t end = std::min(begin + kStripRows, length_);
  if (shape_.is_wide()) {
    for (int64_t j = 0; j < width_; ++j) {
      for (int64_t i = begin; i < end; ++i) body(j * length_ + i, i * step_ + j);
    }
    return;
  }
  for (int64_t i = begin; i < end; ++i) {
    for (int64_t j = 0; j < width_; ++j) body(i * width_ + j, i * step_ + j);
  }
}

// Moves the history on and fills Y. Returns the norm of the weights.
float MuonMatrix::StartDirection(const simd::WeightUpdate& update, float* y,
                                 simd::BlobSquares* sums) const {
  ParallelFor(threads_, strips_, 1, [&](Share share) {
    const simd::WeightUpdate u = update;
    for (int64_t strip = share.begin; strip < share.end; ++strip) {
      const int64_t rows = std::min(kStripRows, length_ - strip * kStripRows);
      std::fill_n(y + strip * kStripRows * step_, rows * step_, 0.0F);
      simd::BlobSquares own;
      ForEachElement(strip, [&](int64_t in_blob, int64_t in_y) {
        const float gradient = u.has_gradient ? u.gradient_scale * u.gradients[in_blob] : 0;
        const float direction = MuonDirection(u.rule, gradient, u.history[in_blob]);
        y[in_y] = direction;
        own.direction += double{direction} * direction;
        own.weights += double{u.weights[in_blob]} * u.weights[in_blob];
      });
      sums[strip] = own;
    }
  });
  simd::BlobSquares total;
  for (int64_t strip = 0; strip < strips_; ++strip) {
    total.direction += sums[strip].direction;
    total.weights += sums[strip].weights;
  }
  const float factor = MuonStartFactor(static_cast<float>(std::sqrt(total.direction)));
  ParallelFor(threads_, length_ * step_, kElementGrain, [&](Share share) {
    for (int64_t i = share.begin; i < share.end; ++i) y[i] *= factor;
  });
  return static_cast<float>(std::sqrt(total.weights));
}

// gram = X^T X, where X has `depth` rows. Only tasks that reach the upper triangle are computed.
void MuonMatrix::Gram(const float* x, int64_t depth, float* gram) const {
  const int64_t across = CeilDiv(padded_, kTaskColumns);
  const int64_t places = CeilDiv(width_, kTaskRows) * across;
  ForEachPart(threads_, [&](int part) {
    for (int64_t place = 0, task = 0; place < places; ++place) {
      const int64_t row = place / across * kTaskRows;
      const int64_t column = row + place % across * kTaskColumns;
      if (column >= padded_ || task++ % threads_ != part) continue;
      kernels_.multiply({.rows = std::min(kTaskRows, width_ - row),
                         .columns = std::min(kTaskColumns, padded_ - column),
                         .depth = depth,
                         .a = x + row,
                         .a_row_step = 1,
                         .a_depth_step = step_,
                         .b = x + column,
                         .c = gram + row * step_ + column,
                         .step = step_});
    }
  });
  ParallelFor(threads_, width_, kTaskRows, [&](Share share) {
    for (int64_t i = share.begin; i < share.end; ++i) {
      for (int64_t j = 0; j < i / kTaskRows * kTaskRows; ++j)
        gram[i * step_ + j] = gram[j * step_ + i];
    }
  });
}

void MuonMatrix::Iterate(const float* y, float* gram, float* polynomial, float* next) const {
  Gram(y, length_, gram);
  Gram(gram, width_, polynomial);
  ParallelFor(threads_, width_, kTaskRows, [&](Share share) {
    for (int64_t i = share.begin; i < share.end; ++i) {
      for (int64_t j = 0, at = i * step_; j < width_; ++j, ++at) {
        polynomial[at] = MuonPolynomial(i == j, gram[at], polynomial[at]);
      }
    }
  });
  ParallelFor(threads_, length_, kTaskRows, [&](Share share) {
    for (int64_t row = share.begin; row < share.end; row += kTaskRows) {
      kernels_.multiply({.rows = std::min(kTaskRows, share.end - row),
                         .columns = padded_,
                         .depth = width_,
                         .a = y + row * step_,
                         .a_row_step = step_,
                         .a_depth_step = 1,
                         .b = polynomial,
                         .c = next + row * step_,
                         .step = step_});
    }
  });
}

void MuonMatrix::Update(const simd::WeightUpdate& update, float* workspace) const {
  float* y = workspace;
  float* next = y + length_ * step_;
  float* gram = next + length_ * step_;
  float* polynomial = gram + width_ * step_;
  const float norm =
      StartDirection(update, y, reinterpret_cast<simd::BlobSquares*>(polynomial + width_ * step_));
  for (int step = 0; step < update.rule.muon.steps && update.rate != 0; ++step) {
    Iterate(y, gram, polynomial, next);
    std::swap(y, next);
  }
  const float factor = MuonWeightFactor(update.rule, update.corrections, shape_, norm);
  ParallelFor(threads_, strips_, 1, [&](Share share) {
    const simd::WeightUpdate u = update;
    for (int64_t strip = share.begin; strip < share.end; ++strip) {
      ForEachElement(strip, [&](int64_t in_blob, int64_t in_y) {
        const float before = u.weights[in_blob];
        u.weights[in_blob] = MuonWeight(u.rule, shape_, u.rate, u.decay, factor * before, y[in_y]);
        if (u.rule.keep_step) u.gradients[in_blob] = before - u.weights[in_blob];
      });
    }
  });
}

}  // namespace doppio::plain
