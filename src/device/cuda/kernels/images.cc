// Pooling and LRN. Each thread computes one element and gathers what it needs, so none adds to
// memory that another writes.

#include <cfloat>

#include "device/cuda/kernels/indexing.h"
#include "graph/ops/lrn.h"
#include "graph/ops/pooling.h"

namespace doppio::cuda {
namespace {

// A pooling window along one axis.
class PoolAxis {
 public:
  PoolAxis(const WindowAxis& axis, int extent, int outputs, bool counts_padding)
      : size_(static_cast<int>(axis.size)),
        pad_(static_cast<int>(axis.pad)),
        counted_pad_(counts_padding ? pad_ : 0),
        extent_(extent),
        outputs_(outputs),
        stride_(axis.stride) {}

  constexpr int size() const { return size_; }
  // A window starts at Start, perhaps in the padding, and has [Begin, End) of the image.
  constexpr int Start(int output) const {
    return output * static_cast<int>(stride_.value()) - pad_;
  }
  constexpr int Begin(int output) const { return Greatest(Start(output), 0); }
  constexpr int End(int output) const { return Least(Start(output) + size_, extent_); }
  // An average may count the padding, but never what overhangs it.
  constexpr float Weight(int output) const {
    const int end = Least(Start(output) + size_, extent_ + counted_pad_);
    return static_cast<float>(Greatest(end - Greatest(Start(output), -counted_pad_), 1));
  }
  // The windows [FirstOver, EndOver) cover a position.
  constexpr int FirstOver(int position) const {
    return position + pad_ < size_
               ? 0
               : static_cast<int>(stride_.Quotient(position + pad_ - size_)) + 1;
  }
  constexpr int EndOver(int position) const {
    return Least(static_cast<int>(stride_.Quotient(position + pad_)) + 1, outputs_);
  }

 private:
  int size_;
  int pad_;
  int counted_pad_;
  int extent_;
  int outputs_;
  Divisor stride_;
};

struct Pooling {
  Pooling(const ops::Pool& op, const TensorSpec& from, const TensorSpec& to, bool wide_winners)
      : x(from),
        y(to),
        rows(op.window.rows, x.height(), y.height(), op.counts_padding),
        columns(op.window.columns, x.width(), y.width(), op.counts_padding),
        wide(wide_winners) {}

  constexpr int PositionIn(Pixel window, int row, int column) const {
    return (row - rows.Start(window.row)) * columns.size() + column - columns.Start(window.column);
  }

  // A window that misses the image gives 0.
  constexpr float Maximum(Reals values, Index output, void* winners) const {
    const Pixel p = y.PixelOf(output);
    float best = -FLT_MAX;
    int winner = -1;
    for (int i = rows.Begin(p.row); i < rows.End(p.row); ++i) {
      for (int j = columns.Begin(p.column); j < columns.End(p.column); ++j) {
        const float value = values[x.At({p.image, p.channel, i, j})];
        if (winner < 0 || value > best) winner = PositionIn(p, i, j);
        best = std::max(best, value);
      }
    }
    if (winners != nullptr && wide) static_cast<int32_t*>(winners)[output] = winner;
    if (winners != nullptr && !wide)
      static_cast<uint8_t*>(winners)[output] = static_cast<uint8_t>(winner);
    return winner < 0 ? 0 : best;
  }

  constexpr float Average(Reals values, Index output) const {
    const Pixel p = y.PixelOf(output);
    float sum = 0;
    for (int i = rows.Begin(p.row); i < rows.End(p.row); ++i) {
      for (int j = columns.Begin(p.column); j < columns.End(p.column); ++j) {
        sum += values[x.At({p.image, p.channel, i, j})];
      }
    }
    return sum / (rows.Weight(p.row) * columns.Weight(p.column));
  }

  // The gradient of the maximum or, if `winners` is null, of the average.
  constexpr float Gradient(Reals dy, const void* winners, Index input) const {
    const Pixel p = x.PixelOf(input);
    float sum = 0;
    for (int i = rows.FirstOver(p.row); i < rows.EndOver(p.row); ++i) {
      for (int j = columns.FirstOver(p.column); j < columns.EndOver(p.column); ++j) {
        const Pixel window{p.image, p.channel, i, j};
        const Index at = y.At(window);
        if (winners == nullptr) {
          sum += dy[at] / (rows.Weight(i) * columns.Weight(j));
        } else if (PositionIn(window, p.row, p.column) ==
                   (wide ? static_cast<const int32_t*>(winners)[at]
                         : static_cast<const uint8_t*>(winners)[at])) {
          sum += dy[at];
        }
      }
    }
    return sum;
  }

  Images x;
  Images y;
  PoolAxis rows;
  PoolAxis columns;
  bool wide;  // Winners are 32 bits, not bytes.
};

struct Neighbourhood {
  Neighbourhood(const ops::Lrn& op, const TensorSpec& spec)
      : images(spec),
        across_channels(op.within_channel ? 0
                                          : static_cast<int>(std::min(op.size / 2, spec.shape[1]))),
        across_pixels(op.within_channel
                          ? static_cast<int>(std::min(op.size / 2, spec.shape.CountFrom(2)))
                          : 0),
        alpha(op.alpha),
        beta(op.beta),
        k(op.k) {}

  // The sum of the values around element i, or of their squares.
  constexpr float Sum(Reals values, Index i, bool squares) const {
    const Pixel p = images.PixelOf(i);
    const int last_channel = Least(p.channel + across_channels, images.channels() - 1);
    const int last_row = Least(p.row + across_pixels, images.height() - 1);
    const int last_column = Least(p.column + across_pixels, images.width() - 1);
    float sum = 0;
    for (int row = Greatest(p.row - across_pixels, 0); row <= last_row; ++row) {
      for (int column = Greatest(p.column - across_pixels, 0); column <= last_column; ++column) {
        for (int c = Greatest(p.channel - across_channels, 0); c <= last_channel; ++c) {
          const float value = values[images.At({p.image, c, row, column})];
          sum += squares ? value * value : value;
        }
      }
    }
    return sum;
  }

  constexpr float Base(Reals x, Index i) const { return k + alpha * Sum(x, i, true); }

  DOPPIO_DEVICE float Factor(float base) const {
    if (beta != 0.75F) return std::pow(base, -beta);
    const float root = InverseSqrt(base);  // Nearly every net's beta, at a tenth of the cost.
    return root * std::sqrt(root);
  }

  Images images;
  int across_channels;
  int across_pixels;
  float alpha;
  float beta;
  float k;
};

bool IsWide(const KernelRequest& request, ValueId winners) {
  return winners != kNoValue && request.graph.spec(winners).type == DataType::kInt32;
}

Kernel MakeKernel(const ops::Pool& op, const KernelRequest& request) {
  const Pooling pooling(op, request.in(0), request.out(), IsWide(request, request.node.output(1)));
  const int64_t count = request.out().count();
  const bool max = op.max;
  return {[=](const Operands& m) {
    const Reals x = m.reals_in(0);
    const Reals y = m.reals_out();
    void* winners = m.out<std::byte>(1);
    Map(m.stream, count, [=] DOPPIO_DEVICE(Index i) {
      y.Set(i, max ? pooling.Maximum(x, i, winners) : pooling.Average(x, i));
    });
  }};
}
DOPPIO_REGISTER_CUDA_KERNEL(Pool, .bf16 = Bf16Rule::kLikeFirstInput);

Kernel MakeKernel(const ops::PoolGrad& op, const KernelRequest& request) {
  const Pooling pooling(op.pool, request.out(), request.in(0),
                        IsWide(request, request.node.input(1)));
  const int64_t count = request.out().count();
  return {[=](const Operands& m) {
    const Reals dy = m.reals_in(0);
    const void* winners = m.in<std::byte>(1);
    const Epilogue epilogue{.addend = m.reals_in(ops::kAddendInput),
                            .gate = m.reals_in(ops::kGateInput)};
    const Reals dx = m.reals_out();
    Map(m.stream, count, [=] DOPPIO_DEVICE(Index i) {
      dx.Set(i, Finished(pooling.Gradient(dy, winners, i), epilogue, i));
    });
  }};
}
DOPPIO_REGISTER_CUDA_KERNEL(PoolGrad, .fuses = true);

Kernel MakeKernel(const ops::Lrn& op, const KernelRequest& request) {
  const Neighbourhood around(op, request.out());
  const int64_t count = request.out().count();
  return {[=](const Operands& m) {
    const Reals x = m.reals_in(0);
    const Reals y = m.reals_out();
    Map(m.stream, count,
        [=] DOPPIO_DEVICE(Index i) { y.Set(i, x[i] * around.Factor(around.Base(x, i))); });
  }};
}
DOPPIO_REGISTER_CUDA_KERNEL(Lrn, .bf16 = Bf16Rule::kLikeFirstInput);

Kernel MakeKernel(const ops::LrnGrad& op, const KernelRequest& request) {
  const Neighbourhood around(op.lrn, request.out());
  const int64_t count = request.out().count();
  return {[=](const Operands& m) {
            const Reals dy = m.reals_in(0);
            const Reals x = m.reals_in(1);
            const Reals dx = m.reals_out();
            const Reals terms(m.workspace, DataType::kFloat);
            Map(m.stream, count, [=] DOPPIO_DEVICE(Index i) {
              const float base = around.Base(x, i);
              const float direct = dy[i] * around.Factor(base);
              dx.Set(i, direct);
              terms.Set(i, direct * x[i] / base);
            });
            Map(m.stream, count, [=] DOPPIO_DEVICE(Index i) {
              dx.Set(i,
                     dx[i] - 2 * around.alpha * around.beta * x[i] * around.Sum(terms, i, false));
            });
          },
          count};
}
DOPPIO_REGISTER_CUDA_KERNEL(LrnGrad);

}  // namespace
}  // namespace doppio::cuda
