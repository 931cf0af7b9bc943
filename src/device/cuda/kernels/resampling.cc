#include "device/resampling.h"

#include "device/cuda/kernels/indexing.h"
#include "graph/ops/resampling.h"

namespace doppio::cuda {
namespace {

// Appends an axis's taps to a kernel's table, and finds them there.
class UploadedTaps {
 public:
  UploadedTaps(const ops::TapTable& taps, std::vector<std::byte>& table)
      : starts_(Append(taps.starts, table)),
        sources_(Append(taps.sources, table)),
        weights_(Append(taps.weights, table)) {}

  Taps In(const std::byte* table) const {
    return {reinterpret_cast<const int32_t*>(table + starts_),
            reinterpret_cast<const int32_t*>(table + sources_),
            reinterpret_cast<const float*>(table + weights_)};
  }

 private:
  template <typename T>
  static size_t Append(const std::vector<T>& values, std::vector<std::byte>& table) {
    const std::span<const std::byte> bytes = std::as_bytes(std::span(values));
    table.insert(table.end(), bytes.begin(), bytes.end());
    return table.size() - bytes.size();
  }

  size_t starts_;
  size_t sources_;
  size_t weights_;
};

// One channel of one image.
struct SourcePlane {
  constexpr float operator()(int row, int column) const {
    return values[images.At({pixel.image, pixel.channel, row, column})];
  }

  Reals values;
  Images images;
  Pixel pixel;
};

Kernel MakeKernel(const ops::Resample& op, const KernelRequest& request) {
  std::vector<std::byte> table;
  const UploadedTaps row_taps({op, op.rows}, table);
  const UploadedTaps column_taps({op, op.columns}, table);
  const Images from(request.in(0));
  const Images to(request.out());
  const int64_t count = request.out().count();
  const float constant = op.constant;
  return {.enqueue =
              [=](const Operands& m) {
                const Taps rows = row_taps.In(m.table);
                const Taps columns = column_taps.In(m.table);
                const Reals x = m.reals_in(0);
                const Reals y = m.reals_out();
                Map(m.stream, count, [=] DOPPIO_DEVICE(Index i) {
                  const Pixel p = to.PixelOf(i);
                  y.Set(i, Resampled(rows, columns, p.row, p.column, constant,
                                     SourcePlane{x, from, p}));
                });
              },
          .table = table};
}
DOPPIO_REGISTER_CUDA_KERNEL(Resample, .bf16 = Bf16Rule::kLikeFirstInput);

}  // namespace
}  // namespace doppio::cuda
