// Convolution as a matrix product: [pixels] x [patch] times [patch] x [filters]. Patches are
// gathered a block at a time, so that they never leave the cache; a 1x1 layer reads its images as
// they are.

#include <vector>

#include "device/cpu/tuned/convolution.h"

namespace doppio::tuned {
namespace {

using Pass = ConvolutionProblem::Pass;

constexpr int64_t kRowMultiple = 24;  // Whole tiles, whichever height the product takes.

// The weights as a matrix in panels: entry (row, column) is blob[rows[row] + columns[column]].
class PanelMatrix {
 public:
  PanelMatrix(const ConvolutionProblem& problem, const simd::Kernels& simd, bool filters_are_rows) {
    const int64_t channels = problem.x[1];
    const int64_t taps = problem.window.rows.size * problem.window.columns.size;
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t c = 0; c < channels; ++c) rows_.push_back(c * taps + tap);
    }
    for (int64_t k = 0; k < problem.y[1]; ++k) columns_.push_back(k * channels * taps);
    if (filters_are_rows) std::swap(rows_, columns_);
    width_ = simd.gemm.panel_width(columns());
  }

  int64_t rows() const { return std::ssize(rows_); }
  int64_t columns() const { return std::ssize(columns_); }
  int64_t width() const { return width_; }
  int64_t panel_size() const { return rows() * width_; }
  int64_t size() const { return RoundUp(RoundUp(columns(), width_) * rows(), 16); }

  void Pack(int threads, const float* blob, float* panels) const {
    ForEachPanel(threads, [&](int64_t column) {
      float* panel = panels + column * rows();
      if (column + width_ > columns()) std::fill_n(panel, panel_size(), 0.0F);
      ForEachEntry(column, [&](int64_t entry, int64_t weight) { panel[entry] = blob[weight]; });
    });
  }

  // Adds up `parts` matrices that lie one after the other.
  void Unpack(int threads, const simd::Kernels& simd, float* panels, int parts, float* blob) const {
    ForEachPanel(threads, [&](int64_t column) {
      float* panel = panels + column * rows();
      AddParts(simd, panel, panel_size(), parts, size());
      ForEachEntry(column, [&](int64_t entry, int64_t weight) { blob[weight] = panel[entry]; });
    });
  }

 private:
  template <typename Visit>
  void ForEachPanel(int threads, Visit visit) const {
    ParallelFor(threads, columns(), width_, [&](Share share) {
      for (int64_t column = share.begin; column < share.end; column += width_) visit(column);
    });
  }

  // In blocks of rows, so that a transposition uses each line of the blob whole.
  template <typename Visit>
  void ForEachEntry(int64_t first_column, Visit visit) const {
    constexpr int64_t kBlock = 16;
    const int64_t width = width_;
    const int64_t count = std::min(width, columns() - first_column);
    const int64_t* row_offsets = rows_.data();
    for (int64_t first = 0; first < rows(); first += kBlock) {
      const int64_t end = std::min(first + kBlock, rows());
      for (int64_t j = 0; j < count; ++j) {
        const int64_t offset = columns_[first_column + j];
        for (int64_t row = first; row < end; ++row)
          visit(row * width + j, row_offsets[row] + offset);
      }
    }
  }

  std::vector<int64_t> rows_;
  std::vector<int64_t> columns_;
  int64_t width_ = 0;
};

// Each pixel is its own patch.
bool IsPointwise(const Window& window) {
  return window.rows == WindowAxis{} && window.columns == WindowAxis{};
}

// What the three passes share.
class GemmKernel {
 public:
  GemmKernel(const ConvolutionProblem& problem, const CpuOptions& options)
      : problem_(problem),
        simd_(*options.vector_kernels),
        threads_(options.threads),
        sweep_(SweepOf(problem.x, problem.y, problem.window)),
        pixels_(problem.y.Count() / problem.y[1]),
        weights_(problem, simd_, problem.pass == Pass::kDataGradient),
        split_(threads_, pixels_, weights_.columns(), weights_.width()) {}

 protected:
  // Rows of A to take through all panels of the weights. Few rows write their results nearly in
  // order; more rows make better use of weights that are too large for L2.
  int64_t BlockRows() const {
    constexpr int64_t kCachedWeights = 32 << 10;
    constexpr int64_t kBlockFloats = 48 << 10;
    if (weights_.size() <= kCachedWeights) return kRowMultiple;
    return std::clamp<int64_t>(kBlockFloats / weights_.rows() / kRowMultiple, 1, 4) * kRowMultiple;
  }

  // `rows` rows of A times some columns of the packed weights, to rows that are `c_step` apart.
  simd::Product TimesWeights(const float* a, int64_t a_step, int64_t rows, const float* packed,
                             Share columns, float* c, int64_t c_step) const {
    return {.rows = rows,
            .columns = columns.size(),
            .depth = weights_.rows(),
            .panel_width = weights_.width(),
            .a = a,
            .a_row_step = a_step,
            .a_depth_step = 1,
            .b = packed + columns.begin * weights_.rows(),
            .b_depth_step = weights_.width(),
            .b_panel_step = weights_.panel_size(),
            .c = c,
            .c_row_step = c_step,
            .c_panel_step = weights_.width()};
  }

  ConvolutionProblem problem_;
  const simd::Kernels& simd_;
  int threads_;
  simd::Sweep sweep_;
  int64_t pixels_;
  PanelMatrix weights_;
  WorkSplit split_;
};

// The forward pass, and the data's gradient of a pointwise layer, which is one too.
class DirectProduct : public GemmKernel {
 public:
  using GemmKernel::GemmKernel;

  int64_t workspace_floats() const { return weights_.size() + split_.parts() * patch_floats_; }

  void operator()(const Operands& m) const {
    weights_.Pack(threads_, m.in(1), m.workspace);
    const int64_t depth = weights_.rows();
    split_.Run([&](int part, Share pixels, Share columns) {
      float* patches = m.workspace + weights_.size() + part * patch_floats_;
      for (int64_t first = pixels.begin; first < pixels.end; first += block_rows_) {
        const int64_t rows = std::min(block_rows_, pixels.end - first);
        const int64_t offset = first * weights_.columns() + columns.begin;
        simd::Product product = TimesWeights(patches, patch_step_, rows, m.workspace, columns,
                                             m.out() + offset, weights_.columns());
        if (pointwise_) {
          product.a = m.in(0) + first * depth;
          product.a_row_step = depth;
          product.upcoming = product.a + rows * depth;
          product.upcoming_count = std::min(block_rows_, pixels.end - first - rows) * depth;
        } else {
          simd_.patches.gather(sweep_, {first, rows, 0, depth, patch_step_}, m.in(0), patches);
        }
        product.epilogue = Advanced(EpilogueOf(problem_, m), offset, columns.begin);
        product.c_is_cold = true;
        simd_.gemm.multiply(product);
      }
    });
  }

 private:
  bool pointwise_ = IsPointwise(problem_.window);
  int64_t block_rows_ = BlockRows();
  int64_t patch_step_ = PaddedStep(weights_.rows());
  int64_t patch_floats_ = pointwise_ ? 0 : block_rows_ * patch_step_ + 16;
};

// The data's gradient: dy times the weights gives the gradients of patches, which are added to the
// pixels that they came from. Patches overlap, so a thread takes whole images.
class ScatteredProduct : public GemmKernel {
 public:
  using GemmKernel::GemmKernel;

  int64_t workspace_floats() const { return weights_.size() + threads_ * patch_floats_; }

  void operator()(const Operands& m) const {
    weights_.Pack(threads_, m.in(1), m.workspace);
    const int64_t image_size = problem_.x.CountFrom(1);
    // Small images go together, to fill the blocks.
    const int64_t group = CeilDiv(4 * block_rows_, image_pixels_);
    ParallelFor(threads_, problem_.x[0], 1, [&](Share share) {
      for (int64_t first = share.begin; first < share.end; first += group) {
        const Share images{first, std::min(first + group, share.end), share.part};
        const simd::Epilogue epilogue = Advanced(GradientEpilogue(m), first * image_size, 0);
        float* dx = m.out() + first * image_size;
        const int64_t count = images.size() * image_size;
        if (epilogue.addend == nullptr) {
          std::fill_n(dx, count, 0.0F);
        } else if (epilogue.addend != dx) {
          std::copy_n(epilogue.addend, count, dx);
        }
        Scatter(m, images);
        if (epilogue.gate != nullptr) simd_.elementwise.gate(count, dx, epilogue.gate, 0, dx);
      }
    });
  }

 private:
  void Scatter(const Operands& m, Share images) const {
    float* patches = m.workspace + weights_.size() + images.part * patch_floats_;
    const int64_t filters = weights_.rows();
    const int64_t end = images.end * image_pixels_;
    for (int64_t first = images.begin * image_pixels_; first < end; first += block_rows_) {
      const int64_t rows = std::min(block_rows_, end - first);
      simd_.gemm.multiply(TimesWeights(m.in(0) + first * filters, filters, rows, m.workspace,
                                       {0, padded_columns_}, patches, patch_step_));
      simd_.patches.scatter(sweep_, {first, rows, 0, weights_.columns(), patch_step_}, patches,
                            m.out());
    }
  }

  int64_t image_pixels_ = problem_.y.CountFrom(2);
  int64_t block_rows_ = BlockRows();
  int64_t padded_columns_ = RoundUp(weights_.columns(), simd_.lanes);
  int64_t patch_step_ = PaddedStep(padded_columns_);
  int64_t patch_floats_ = block_rows_ * patch_step_;
};

// The weights' gradient: transposed patches times dy, summed over blocks of pixels.
class WeightGradient : public GemmKernel {
 public:
  using GemmKernel::GemmKernel;

  int64_t workspace_floats() const { return sums_floats_ + split_.parts() * thread_floats_; }

  void operator()(const Operands& m) const {
    split_.Run([&](int part, Share pixels, Share filters) {
      float* sums = m.workspace + pixels.part * weights_.size() + filters.begin * weights_.rows();
      float* scratch = m.workspace + sums_floats_ + part * thread_floats_;
      const int blocks = static_cast<int>(CeilDiv(pixels.size(), kBlockPixels));
      for (int block = 0; block < blocks; ++block) {
        const Share share = ShareOf(pixels.size(), blocks, block);
        AddBlock(m, {pixels.begin + share.begin, pixels.begin + share.end}, filters, block > 0,
                 sums, scratch);
      }
    });
    weights_.Unpack(threads_, simd_, m.workspace, split_.pixel_parts(), m.out());
  }

 private:
  // A panel of dy and the lines of the patches that a tile reads share L1; the patches fit in L2.
  static constexpr int64_t kBlockPixels = 192;
  static constexpr int64_t kBlockDepth = 288;

  void AddBlock(const Operands& m, Share pixels, Share filters, bool accumulate, float* sums,
                float* scratch) const {
    const int64_t width = weights_.width();
    const int64_t depth = weights_.rows();
    float* patches = scratch;
    float* dy = scratch + patch_floats_;
    simd_.gemm.pack_panels(m.in(1) + pixels.begin * weights_.columns() + filters.begin,
                           weights_.columns(), pixels.size(), filters.size(), width, dy);
    for (int64_t begin = 0; begin < depth; begin += kBlockDepth) {
      const int64_t end = std::min(begin + kBlockDepth, depth);
      simd_.patches.gather(sweep_, {pixels.begin, pixels.size(), begin, end, patch_step_}, m.in(0),
                           patches);
      float* c = sums + begin * width;
      const std::span<const float> upcoming = Upcoming(m, pixels, begin, end);
      simd_.gemm.multiply({.rows = end - begin,
                           .columns = RoundUp(filters.size(), simd_.lanes),
                           .depth = pixels.size(),
                           .panel_width = width,
                           .a = patches,
                           .a_row_step = 1,
                           .a_depth_step = patch_step_,
                           .b = dy,
                           .b_depth_step = width,
                           .b_panel_step = pixels.size() * width,
                           .c = c,
                           .c_row_step = width,
                           .c_panel_step = weights_.panel_size(),
                           .epilogue = {.addend = accumulate ? c : nullptr},
                           .c_is_cold = true,
                           .upcoming = upcoming.data(),
                           .upcoming_count = std::ssize(upcoming)});
    }
  }

  // What to fetch for the next block while multiplying depths [begin, end) of this one: their
  // share of the larger of dy and, where a pixel is its own patch, x.
  std::span<const float> Upcoming(const Operands& m, Share pixels, int64_t begin,
                                  int64_t end) const {
    const int64_t depth = weights_.rows();
    const bool of_x = IsPointwise(problem_.window) && depth > weights_.columns();
    const int64_t pixel_size = of_x ? depth : weights_.columns();
    const int64_t count = std::min(pixels.size(), pixels_ - pixels.end) * pixel_size;
    const float* next = m.in(of_x ? 0 : 1) + pixels.end * pixel_size;
    return {next + count * begin / depth, next + count * end / depth};
  }

  int64_t sums_floats_ = split_.pixel_parts() * weights_.size();
  int64_t patch_step_ = PaddedStep(std::min(kBlockDepth, weights_.rows()));
  int64_t patch_floats_ = kBlockPixels * patch_step_ + 16;
  int64_t thread_floats_ = patch_floats_ + kBlockPixels * split_.most_channels();
};

template <typename Runner>
Kernel KernelOf(const Runner& runner) {
  return {runner, runner.workspace_floats(), "gemm"};
}

}  // namespace

double GemmCost(const ConvolutionProblem& problem, const simd::Kernels& simd) {
  const int64_t pixels = problem.y.Count() / problem.y[1];
  const int64_t run = CeilDiv(problem.window.columns.size * problem.x[1], simd.lanes);
  const auto depth =
      static_cast<double>(problem.window.rows.size * problem.window.columns.size * problem.x[1]);
  const double multiply = depth * static_cast<double>(CeilDiv(problem.y[1], simd.lanes)) / 2;
  const auto gather = static_cast<double>(problem.window.rows.size * (2 + 2 * run));
  const double pack = 2 * depth * static_cast<double>(problem.y[1]);
  return static_cast<double>(pixels) * (multiply + gather) + pack;
}

Kernel GemmConvolution(const ConvolutionProblem& problem, const CpuOptions& options) {
  if (problem.pass == Pass::kWeightGradient) return KernelOf(WeightGradient(problem, options));
  if (problem.pass == Pass::kDataGradient && !IsPointwise(problem.window)) {
    return KernelOf(ScatteredProduct(problem, options));
  }
  return KernelOf(DirectProduct(problem, options));
}

}  // namespace doppio::tuned
