// Softmax and its loss: over rows of scores, or over planes, a vector of pixels at a time.

#include "device/cpu/simd/math.h"
#include "device/cpu/simd/table.h"

namespace doppio::simd::DOPPIO_ISA {
namespace {

// One row of scores. Its vectors hold neighbouring classes.
struct Row {
  int64_t first;
  int64_t classes;

  // Calls visit(offset, lanes, the class of each lane). Lanes past the end have one that is none.
  template <typename Visit>
  DOPPIO_INLINE void ForEach(Visit visit) const {
    Vec lane{};
    for (int i = 0; i < kLanes; ++i) lane[i] = static_cast<float>(i);
    ForEachVector(classes, [&](int64_t c, auto lanes) DOPPIO_INLINE_LAMBDA {
      visit(first + c, lanes, lane + static_cast<float>(c));
    });
  }
  DOPPIO_INLINE Vec Where(Vec its_class, Vec value, Vec otherwise) const {
    return its_class < static_cast<float>(classes) ? value : otherwise;
  }
  DOPPIO_INLINE Vec First(const float* x) const { return Splat(x[first]); }
  DOPPIO_INLINE Vec Label(const float* labels) const { return Splat(labels[first / classes]); }
  DOPPIO_INLINE static Vec Total(Vec sums) { return Splat(SumOfLanes(sums)); }
  DOPPIO_INLINE static Vec Largest(Vec values) {
    float largest = values[0];
    for (int i = 1; i < kLanes; ++i) largest = values[i] > largest ? values[i] : largest;
    return Splat(largest);
  }
};

// The same for neighbouring pixels. Each lane is one of them, and so needs no other.
template <typename Lanes>
struct Pixels {
  int64_t first;
  const ScoreBlock& block;
  Lanes lanes;

  template <typename Visit>
  DOPPIO_INLINE void ForEach(Visit visit) const {
    for (int64_t c = 0; c < block.classes; ++c) {
      visit(first + c * block.class_step, lanes, Splat(static_cast<float>(c)));
    }
  }
  DOPPIO_INLINE Vec Where(Vec /*its_class*/, Vec value, Vec /*otherwise*/) const { return value; }
  DOPPIO_INLINE Vec First(const float* x) const { return lanes.Load(x + first); }
  DOPPIO_INLINE Vec Label(const float* labels) const { return lanes.Load(labels + first); }
  DOPPIO_INLINE static Vec Total(Vec sums) { return sums; }
  DOPPIO_INLINE static Vec Largest(Vec values) { return values; }
};

template <typename Body>
DOPPIO_INLINE void ForEachGroupOfScores(const ScoreBlock block, Body body) {
  if (block.class_step == 1) {
    for (int64_t i = 0; i < block.vectors; ++i) body(Row{i * block.classes, block.classes});
    return;
  }
  ForEachVector(block.vectors,
                [&]<typename Lanes>(int64_t first, Lanes lanes) DOPPIO_INLINE_LAMBDA {
                  body(Pixels<Lanes>{first, block, lanes});
                });
}

void Softmax(const ScoreBlock& block, const float* x, float* y) {
  ForEachGroupOfScores(block, [&](auto scores) DOPPIO_INLINE_LAMBDA {
    Vec largest = scores.First(x);
    scores.ForEach([&](int64_t at, auto lanes, Vec its_class) DOPPIO_INLINE_LAMBDA {
      const Vec score = scores.Where(its_class, lanes.Load(x + at), largest);
      largest = score > largest ? score : largest;
    });
    largest = scores.Largest(largest);
    Vec sum{};
    scores.ForEach([&](int64_t at, auto lanes, Vec its_class) DOPPIO_INLINE_LAMBDA {
      const Vec term = VectorMath::Exp(lanes.Load(x + at) - largest);
      lanes.Store(y + at, term);
      sum += scores.Where(its_class, term, Vec{});
    });
    sum = scores.Total(sum);
    scores.ForEach([&](int64_t at, auto lanes, Vec /*its_class*/)
                       DOPPIO_INLINE_LAMBDA { lanes.Store(y + at, lanes.Load(y + at) / sum); });
  });
}

void SoftmaxGradient(const ScoreBlock& block, const float* dy, const float* y, float* dx) {
  ForEachGroupOfScores(block, [&](auto scores) DOPPIO_INLINE_LAMBDA {
    Vec dot{};
    scores.ForEach([&](int64_t at, auto lanes, Vec /*its_class*/)
                       DOPPIO_INLINE_LAMBDA { dot += lanes.Load(dy + at) * lanes.Load(y + at); });
    dot = scores.Total(dot);
    scores.ForEach([&](int64_t at, auto lanes, Vec /*its_class*/) DOPPIO_INLINE_LAMBDA {
      lanes.Store(dx + at, (lanes.Load(dy + at) - dot) * lanes.Load(y + at));
    });
  });
}

void LossGradient(const ScoreBlock& block, const float* y, const float* labels, float scale,
                  float* dx) {
  ForEachGroupOfScores(block, [&](auto scores) DOPPIO_INLINE_LAMBDA {
    const Vec label = scores.Label(labels);
    scores.ForEach([&](int64_t at, auto lanes, Vec its_class) DOPPIO_INLINE_LAMBDA {
      const Vec slope = lanes.Load(y + at) - (its_class == label ? Splat(1) : Vec{});
      lanes.Store(dx + at, label < 0 ? Vec{} : scale * slope);
    });
  });
}

double SumOfLogs(int64_t count, const float* x) {
  double sum = 0;
  ForEachVector(count, [&](int64_t i, auto lanes) DOPPIO_INLINE_LAMBDA {
    const Vec logs = VectorMath::Log(lanes.Load(x + i));
    for (int lane = 0; lane < Min(kLanes, count - i); ++lane) sum += logs[lane];
  });
  return sum;
}

}  // namespace

const SoftmaxKernels kSoftmax = {Softmax, SoftmaxGradient, LossGradient, SumOfLogs};

}  // namespace doppio::simd::DOPPIO_ISA
