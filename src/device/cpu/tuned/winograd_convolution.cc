// Winograd convolution. Tiles of the images and the filters are transformed to points, where the
// convolution is one matrix product for each point. For 4x4 outputs that takes 36 multiplications
// instead of 144 with a 3x3 kernel, and 64 instead of 400 with a 5x5 one. Tiles go through all
// three stages in blocks that stay in cache.

#include <fmt/core.h>

#include "device/cpu/tuned/convolution.h"

namespace doppio::tuned {
namespace {

using Pass = ConvolutionProblem::Pass;

// The data's gradient is the convolution of dy with the flipped filters.
struct Geometry {
  Geometry(const ConvolutionProblem& problem, const simd::WinogradKernels& variant)
      : backward(problem.pass == Pass::kDataGradient),
        side(variant.tile + variant.taps - 1),
        points(side * side) {
    const Shape& from = backward ? problem.y : problem.x;
    const Shape& to = backward ? problem.x : problem.y;
    const auto pad = [&](const WindowAxis& axis) {
      return backward ? axis.size - 1 - axis.pad : axis.pad;
    };
    const int64_t rows = CeilDiv(to[2], variant.tile);
    const int64_t columns = CeilDiv(to[3], variant.tile);
    in = {from[2], from[3], from[1], from[1], pad(problem.window.rows), pad(problem.window.columns),
          rows,    columns};
    out = {to[2], to[3], to[1], to[1], 0, 0, rows, columns};
    tiles = to[0] * rows * columns;
  }

  bool backward;
  int64_t side;
  int64_t points;
  simd::TileGrid in;
  simd::TileGrid out;
  int64_t tiles = 0;
};

// What the passes share. The workspace has the transformed filters, [point][panel][input][width],
// or their gradients for each share of the tiles; then each thread's two blocks of tiles.
class WinogradKernel {
 public:
  WinogradKernel(const ConvolutionProblem& problem, const CpuOptions& options,
                 const simd::WinogradKernels& variant)
      : problem_(problem),
        simd_(*options.vector_kernels),
        variant_(variant),
        threads_(options.threads),
        g_(problem, variant),
        width_(simd_.gemm.panel_width(g_.out.channels)),
        split_(threads_, g_.tiles, g_.out.channels, width_),
        filter_point_step_(PaddedStep(RoundUp(g_.out.channels, width_) * g_.in.channels)),
        filter_floats_(g_.points * filter_point_step_),
        filter_copies_(problem.pass == Pass::kWeightGradient ? split_.pixel_parts() : 1),
        block_tiles_(BlockTiles()),
        in_block_(BlockOf(g_.in.channels)),
        out_block_(BlockOf(split_.most_channels())) {}

  int64_t workspace_floats() const { return BlocksOf(split_.parts()); }

  void Convolve(const Operands& m) const {
    ForEachPanel([&](const simd::FilterPanel& panel, int64_t in_blob, int64_t in_points) {
      variant_.transform_filters(panel, m.in(1) + in_blob, m.workspace + in_points);
    });
    ForEachBlock(m, [&](const Block& block) {
      for (int64_t point = 0; point < g_.points; ++point) {
        simd_.gemm.multiply({.rows = block.in.count,
                             .columns = RoundUp(block.channels.size(), simd_.lanes),
                             .depth = g_.in.channels,
                             .panel_width = width_,
                             .a = block.in_points + point * block.in.point_step,
                             .a_row_step = block.in.tile_step,
                             .a_depth_step = 1,
                             .b = m.workspace + FiltersOf(point, block.channels.begin),
                             .b_depth_step = width_,
                             .b_panel_step = g_.in.channels * width_,
                             .c = block.out_points + point * block.out.point_step,
                             .c_row_step = block.out.tile_step,
                             .c_panel_step = width_});
      }
      const int64_t first = block.channels.begin;
      variant_.finish_outputs(block.out_grid, block.out, block.out_points,
                              Advanced(EpilogueOf(problem_, m), first, first), m.out() + first);
    });
  }

  void ComputeWeightGradient(const Operands& m) const {
    ForEachBlock(m, [&](const Block& block) {
      variant_.transform_output_gradients(block.out_grid, block.out, m.in(1) + block.channels.begin,
                                          block.out_points);
      for (int64_t point = 0; point < g_.points; ++point) {
        float* c =
            m.workspace + block.tile_part * filter_floats_ + FiltersOf(point, block.channels.begin);
        simd_.gemm.multiply({.rows = g_.in.channels,
                             .columns = RoundUp(block.channels.size(), simd_.lanes),
                             .depth = block.in.count,
                             .panel_width = width_,
                             .a = block.in_points + point * block.in.point_step,
                             .a_row_step = 1,
                             .a_depth_step = block.in.tile_step,
                             .b = block.out_points + point * block.out.point_step,
                             .b_depth_step = block.out.tile_step,
                             .b_panel_step = width_,
                             .c = c,
                             .c_row_step = width_,
                             .c_panel_step = g_.in.channels * width_,
                             .epilogue = {.addend = block.is_first ? nullptr : c},
                             .c_is_cold = filter_floats_ > kCacheFloats});
      }
    });
    ForEachPanel([&](const simd::FilterPanel& panel, int64_t in_blob, int64_t in_points) {
      float* sums = m.workspace + in_points;
      for (int64_t point = 0; point < g_.points; ++point) {
        AddParts(simd_, sums + point * filter_point_step_, g_.in.channels * width_, filter_copies_,
                 filter_floats_);
      }
      variant_.finish_filter_gradients(panel, sums, m.out() + in_blob);
    });
  }

 private:
  static constexpr int64_t kCacheFloats = 64 << 10;  // Half of a small L2.

  struct Block {
    simd::TileBlock in;
    simd::TileBlock out;
    float* in_points;
    float* out_points;
    simd::TileGrid out_grid;
    Share channels;
    int tile_part;
    bool is_first;
  };

  // As many as stay in L2. Where few would, the filters come from further away, and a block must
  // be long enough to pay for fetching them.
  int64_t BlockTiles() const {
    constexpr int64_t kMultiple = 12;
    const int64_t fit = kCacheFloats / (g_.points * (g_.in.channels + split_.most_channels()));
    const int64_t least = filter_floats_ <= kCacheFloats        ? 24
                          : filter_floats_ <= 16 * kCacheFloats ? 48
                                                                : 96;
    const int64_t wanted = std::clamp<int64_t>(fit / kMultiple * kMultiple, least, 96);
    const int64_t tiles = split_.most_pixels();
    return RoundUp(CeilDiv(tiles, CeilDiv(tiles, wanted)), 6);
  }

  simd::TileBlock BlockOf(int64_t channels) const {
    const int64_t tile_step =
        channels <= 32 ? RoundUp(channels, simd_.lanes) : PaddedStep(channels);
    return {.tile_step = tile_step, .point_step = PaddedStep(block_tiles_ * tile_step)};
  }

  // Where a thread's blocks start in the workspace.
  int64_t BlocksOf(int part) const {
    return filter_copies_ * filter_floats_ +
           part * g_.points * (in_block_.point_step + out_block_.point_step);
  }

  int64_t FiltersOf(int64_t point, int64_t output) const {
    return point * filter_point_step_ + output * g_.in.channels;
  }

  // Calls visit(panel, its offset in the blob, its offset in the points), on all threads.
  template <typename Visit>
  void ForEachPanel(Visit visit) const {
    const int64_t taps = variant_.taps * variant_.taps;
    const int64_t filter_step = problem_.x[1] * taps;
    ParallelFor(threads_, g_.out.channels, width_, [&](Share share) {
      for (int64_t output = share.begin; output < share.end; output += width_) {
        const simd::FilterPanel panel{.inputs = g_.in.channels,
                                      .outputs = std::min(width_, share.end - output),
                                      .input_step = g_.backward ? filter_step : taps,
                                      .output_step = g_.backward ? taps : filter_step,
                                      .flipped = g_.backward,
                                      .width = width_,
                                      .point_step = filter_point_step_};
        visit(panel, output * panel.output_step, FiltersOf(0, output));
      }
    });
  }

  // Transforms each block of the first input, and calls visit(Block), on all threads.
  template <typename Visit>
  void ForEachBlock(const Operands& m, Visit visit) const {
    split_.Run([&](int part, Share tiles, Share channels) {
      float* in_points = m.workspace + BlocksOf(part);
      Block block{in_block_, out_block_, in_points,  in_points + g_.points * in_block_.point_step,
                  g_.out,    channels,   tiles.part, /*is_first=*/true};
      block.out_grid.channels = channels.size();
      for (int64_t first = tiles.begin; first < tiles.end; first += block_tiles_) {
        block.in.first = block.out.first = first;
        block.in.count = block.out.count = std::min(block_tiles_, tiles.end - first);
        variant_.transform_inputs(g_.in, block.in, m.in(0), in_points);
        visit(block);
        block.is_first = false;
      }
    });
  }

  ConvolutionProblem problem_;
  const simd::Kernels& simd_;
  const simd::WinogradKernels& variant_;
  int threads_;
  Geometry g_;
  int64_t width_;
  WorkSplit split_;
  int64_t filter_point_step_;
  int64_t filter_floats_;
  int filter_copies_;
  int64_t block_tiles_;
  simd::TileBlock in_block_;
  simd::TileBlock out_block_;
};

}  // namespace

double WinogradCost(const ConvolutionProblem& problem, const simd::Kernels& simd,
                    const simd::WinogradKernels& variant) {
  const Geometry g(problem, variant);
  const auto inputs = static_cast<double>(g.in.channels);
  const auto in_vectors = static_cast<double>(CeilDiv(g.in.channels, simd.lanes));
  const auto out_vectors = static_cast<double>(CeilDiv(g.out.channels, simd.lanes));
  // All for one point. A product costs a few steps more than its depth, to start and to store.
  const double multiply = (inputs + 4) * out_vectors / 2;
  const double transform = (2 + static_cast<double>(g.side) / 2) * (in_vectors + out_vectors);
  const double filters = 12 * inputs * out_vectors;
  return static_cast<double>(g.points) *
         (static_cast<double>(g.tiles) * (multiply + transform) + filters);
}

Kernel WinogradConvolution(const ConvolutionProblem& problem, const CpuOptions& options,
                           const simd::WinogradKernels& variant) {
  const WinogradKernel kernel(problem, options, variant);
  const auto run = problem.pass == Pass::kWeightGradient ? &WinogradKernel::ComputeWeightGradient
                                                         : &WinogradKernel::Convolve;
  return {std::bind_front(run, kernel), kernel.workspace_floats(),
          fmt::format("winograd{0}x{0}", variant.tile)};
}

}  // namespace doppio::tuned
