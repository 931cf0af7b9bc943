// Winograd convolution. Tiles of the images and the filters are transformed to points, where the
// convolution is one matrix product for each point. For 4x4 outputs that takes 36 multiplications
// instead of 144 with a 3x3 kernel, and 64 instead of 400 with a 5x5 one. Points are floats even
// for bfloat16 images, since the transforms would magnify their rounding errors.
//
// Of tiles and filters, the smaller side is transformed whole, and the other goes through all
// stages in pieces that stay in cache.

#include "device/cpu/tuned/convolution_parts.h"

namespace doppio::tuned {
namespace {

constexpr int64_t kCacheFloats = 128 << 10;  // Half of L2, or all of a small one.

// The data's gradient is the convolution of dy with the flipped filters.
struct Geometry {
  Geometry(const ConvolutionTask& task, const simd::WinogradKernels& variant)
      : tile(variant.tile), side(variant.tile + variant.taps - 1), points(side * side) {
    const Shape& from = task.source();
    const Shape& to = task.result();
    const auto pad = [&](const WindowAxis& axis) {
      return task.backward() ? axis.size - 1 - axis.pad : axis.pad;
    };
    const int64_t rows = CeilDiv(to[2], tile);
    const int64_t columns = CeilDiv(to[3], tile);
    in = {from[2],
          from[3],
          from[1],
          task.source_step(),
          pad(task.window.rows),
          pad(task.window.columns),
          rows,
          columns};
    out = {to[2], to[3], to[1], task.result_step(), 0, 0, rows, columns};
    tiles = to[0] * rows * columns;
  }

  // About the pixels of some tiles; those of all tiles are all pixels, each once.
  Share PixelsOf(const simd::TileGrid& grid, Share some) const {
    const auto pixel_of = [&](int64_t index) {
      const int64_t row = CeilDiv(index, grid.tile_columns);
      const int64_t within = row % grid.tile_rows;
      const int64_t lead = &grid == &in && within > 0 ? side - tile - in.pad_top : 0;
      return (row / grid.tile_rows * grid.height +
              std::clamp<int64_t>(within * tile + lead, 0, grid.height)) *
             grid.width;
    };
    return {pixel_of(some.begin), pixel_of(some.end)};
  }

  int64_t tile;
  int64_t side;
  int64_t points;
  simd::TileGrid in;
  simd::TileGrid out;
  int64_t tiles = 0;
};

// The stages, on one block of tiles and one panel of filters. A panel's points are
// [point][input][width].
class Stages {
 public:
  Stages(const ConvolutionTask& task, const simd::WinogradKernels& variant, int64_t block_tiles,
         int64_t panel_inputs)
      : task_(task),
        variant_(&variant),
        g_(task, variant),
        width_(task.floats->gemm.panel_width(g_.out.channels)),
        filter_point_step_(PaddedStep(panel_inputs * width_)),
        in_(BlockOf(panel_inputs, block_tiles)),
        out_(BlockOf(width_, block_tiles)),
        a_rows_(weighs() ? EvenlySpaced(panel_inputs, 1)
                         : EvenlySpaced(block_tiles, in_.tile_step)),
        c_rows_(weighs() ? EvenlySpaced(panel_inputs, width_)
                         : EvenlySpaced(block_tiles, out_.tile_step)) {}

  const ConvolutionTask& task() const { return task_; }
  const Geometry& geometry() const { return g_; }
  bool weighs() const { return task_.pass == Pass::kWeightGradient; }
  int64_t width() const { return width_; }
  int64_t panels() const { return CeilDiv(g_.out.channels, width_); }
  int64_t panel_floats() const { return g_.points * filter_point_step_; }
  int64_t in_floats() const { return g_.points * in_.point_step; }
  int64_t out_floats() const { return g_.points * out_.point_step; }
  Share ChannelsOf(int64_t panel) const {
    return {panel * width_, std::min((panel + 1) * width_, g_.out.channels)};
  }

  // `skipped` tiles of the block come before these.
  void TransformInputs(const ConvolutionOperands& m, Share tiles, int64_t skipped, Share inputs,
                       float* in) const {
    simd::TileGrid grid = g_.in;
    grid.channels = inputs.size();
    variant_->transform_inputs(grid, Of(in_, tiles), m.source.At(inputs.begin),
                               in + skipped * in_.tile_step);
  }

  // `filters` starts at the first of those inputs, here and below.
  void TransformFilters(const ConvolutionOperands& m, int64_t panel, Share inputs,
                        float* filters) const {
    const simd::FilterPanel part = PanelOf(panel, inputs);
    variant_->transform_filters(part, WeightsOf(m, part, panel, inputs), filters);
  }

  // Adds up `copies` panels of gradients that lie `copy_step` apart.
  void FinishFilters(const ConvolutionOperands& m, int64_t panel, Share inputs, float* filters,
                     int copies, int64_t copy_step) const {
    for (int64_t point = 0; point < g_.points; ++point) {
      AddParts(*task_.floats, filters + point * filter_point_step_, inputs.size() * width_, copies,
               copy_step);
    }
    const simd::FilterPanel part = PanelOf(panel, inputs);
    variant_->finish_filter_gradients(part, filters, WeightsOf(m, part, panel, inputs));
  }

  // The points of one block and one panel.
  struct Points {
    const float* in;
    float* filters;
    float* out;
  };

  // out = in x filters or, for the weights' gradient, filters = transposed in x out. Without a
  // lookahead, each point fetches the next one's operands.
  void Multiply(int64_t tiles, int64_t panel, Share inputs, Points points, bool accumulate,
                simd::Lookahead* lookahead) const {
    static constexpr int64_t kOneRun = 0;
    simd::Product product{.rows = weighs() ? inputs.size() : tiles,
                          .columns = RoundUp(ChannelsOf(panel).size(), task_.floats->lanes),
                          .panel_width = width_,
                          .a_rows = a_rows_.data(),
                          .a_runs = &kOneRun,
                          .runs = 1,
                          .run_words = weighs() ? tiles : inputs.size(),
                          .a_step = weighs() ? in_.tile_step : 1,
                          .b_depth_step = weighs() ? out_.tile_step : width_,
                          .c_rows = c_rows_.data()};
    for (int64_t point = 0; point < g_.points; ++point) {
      float* filters = points.filters + point * filter_point_step_;
      float* out = points.out + point * out_.point_step;
      product.a = points.in + point * in_.point_step;
      product.b = weighs() ? out : filters;
      product.c = weighs() ? filters : out;
      product.epilogue.addend = accumulate ? product.c : nullptr;
      Upcoming next;
      if (lookahead == nullptr && point + 1 < g_.points) {
        next.Add(out + out_.point_step, out_.point_step);
        next.Add(points.in + (point + 1) * in_.point_step, in_.point_step);
        next.Add(filters + filter_point_step_, filter_point_step_);
      }
      product.lookahead =
          lookahead != nullptr ? lookahead : next.Over(product.rows, 1, product.run_words);
      task_.floats->gemm.multiply(product);
    }
  }

  void FinishOutputs(const ConvolutionOperands& m, Share tiles, int64_t panel,
                     const float* out) const {
    const int64_t first = ChannelsOf(panel).begin;
    variant_->finish_outputs(GridOf(panel), Of(out_, tiles), out,
                             Advanced(m.epilogue, first * m.result.element_bytes, first),
                             m.result.At(first));
  }

  void TransformOutputGradients(const ConvolutionOperands& m, Share tiles, int64_t panel,
                                float* out) const {
    variant_->transform_output_gradients(GridOf(panel), Of(out_, tiles),
                                         m.result.At(ChannelsOf(panel).begin), out);
  }

 private:
  simd::TileBlock BlockOf(int64_t channels, int64_t tiles) const {
    const int64_t tile_step =
        channels <= 64 ? RoundUp(channels, task_.floats->lanes) : PaddedStep(channels);
    return {.tile_step = tile_step, .point_step = PaddedStep(tiles * tile_step)};
  }

  static simd::TileBlock Of(const simd::TileBlock& layout, Share tiles) {
    return {tiles.begin, tiles.size(), layout.tile_step, layout.point_step};
  }

  simd::TileGrid GridOf(int64_t panel) const {
    simd::TileGrid grid = g_.out;
    grid.channels = ChannelsOf(panel).size();
    return grid;
  }

  simd::FilterPanel PanelOf(int64_t panel, Share inputs) const {
    const int64_t filter_step = task_.x[1] * task_.taps();
    return {.inputs = inputs.size(),
            .outputs = ChannelsOf(panel).size(),
            .input_step = task_.backward() ? filter_step : task_.taps(),
            .output_step = task_.backward() ? task_.taps() : filter_step,
            .flipped = task_.backward(),
            .width = width_,
            .point_step = filter_point_step_};
  }

  float* WeightsOf(const ConvolutionOperands& m, const simd::FilterPanel& part, int64_t panel,
                   Share inputs) const {
    return m.weights + panel * width_ * part.output_step + inputs.begin * part.input_step;
  }

  ConvolutionTask task_;
  const simd::WinogradKernels* variant_;
  Geometry g_;
  int64_t width_;
  int64_t filter_point_step_;
  simd::TileBlock in_;
  simd::TileBlock out_;
  std::vector<int64_t> a_rows_;
  std::vector<int64_t> c_rows_;
};

// The workspace has all filters, or their gradients for each share of the tiles; then each
// thread's block of tiles.
class TilesInBlocks {
 public:
  TilesInBlocks(const ConvolutionTask& task, const simd::WinogradKernels& variant)
      : split_(SplitOf(task, Geometry(task, variant))),
        block_tiles_(BlockTiles(task, Geometry(task, variant))),
        stages_(task, variant, block_tiles_, task.source()[1]),
        filter_floats_(stages_.panels() * stages_.panel_floats()),
        copies_(stages_.weighs() ? split_.block_parts() : 1),
        bias_(task, copies_, BlocksOf(split_.parts())) {}

  int64_t workspace_floats() const { return bias_.workspace_end(); }

  void operator()(const ConvolutionOperands& m) const {
    if (!stages_.weighs() && m.first_slice) {
      ForEachFilters(m, [&](int64_t panel, Share inputs, float* filters) {
        stages_.TransformFilters(m, panel, inputs, filters);
      });
    }
    bias_.Start(m);
    split_.Run([&](int part, Share tiles, Share channels) {
      for (int64_t first = tiles.begin; first < tiles.end; first += block_tiles_) {
        RunBlock(m, first, tiles, channels, m.workspace + BlocksOf(part));
      }
    });
    bias_.Finish(m);
    if (stages_.weighs() && m.last_slice) {
      ForEachFilters(m, [&](int64_t panel, Share inputs, float* sums) {
        stages_.FinishFilters(m, panel, inputs, sums, copies_, filter_floats_);
      });
    }
  }

 private:
  // Threads that share tiles each transform them, so only many threads on wide layers do.
  static WorkSplit SplitOf(const ConvolutionTask& task, const Geometry& g) {
    return {task.threads, g.tiles, g.out.channels, task.floats->gemm.panel_width(g.out.channels),
            /*by_channel=*/g.tiles < 48 * int64_t{task.threads}};
  }

  // So few that they stay in L2, even if the filters must then stream past from further away. Only
  // the sums of large filters are worth more: they are written as well as read.
  int64_t BlockTiles(const ConvolutionTask& task, const Geometry& g) const {
    const bool has_large_sums = task.pass == Pass::kWeightGradient &&
                                g.points * g.in.channels * g.out.channels > 16 * kCacheFloats;
    return std::min<int64_t>(has_large_sums ? 48 : 24, split_.most_blocks());
  }

  int64_t BlocksOf(int part) const {
    return copies_ * filter_floats_ + part * (stages_.in_floats() + stages_.out_floats());
  }

  // Calls visit(panel, some of its inputs, its points), on all threads.
  template <typename Visit>
  void ForEachFilters(const ConvolutionOperands& m, Visit visit) const {
    ParallelFor(stages_.task().threads, stages_.geometry().in.channels, 1, [&](Share inputs) {
      for (int64_t panel = 0; panel < stages_.panels(); ++panel) {
        visit(panel, inputs,
              m.workspace + panel * stages_.panel_floats() + inputs.begin * stages_.width());
      }
    });
  }

  void RunBlock(const ConvolutionOperands& m, int64_t first, Share all, Share channels,
                float* in) const {
    const Geometry& g = stages_.geometry();
    const Share tiles{first, std::min(first + block_tiles_, all.end)};
    const Share next{tiles.end, std::min(tiles.end + block_tiles_, all.end)};
    const Share panels{channels.begin / stages_.width(), CeilDiv(channels.end, stages_.width())};
    Upcoming upcoming;
    upcoming.AddResult(m, channels.size(), g.PixelsOf(g.out, next));
    upcoming.Add(m.source, g.in.channels, g.PixelsOf(g.in, next));
    simd::Lookahead* lookahead =
        upcoming.Over(tiles.size() * g.points, panels.size(), g.in.channels);

    const Share inputs{0, g.in.channels};
    stages_.TransformInputs(m, tiles, 0, inputs, in);
    float* out = in + stages_.in_floats();
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      float* filters = m.workspace + panel * stages_.panel_floats();
      if (stages_.weighs()) {
        stages_.TransformOutputGradients(m, tiles, panel, out);
        stages_.Multiply(tiles.size(), panel, inputs,
                         {in, filters + all.part * filter_floats_, out},
                         first > all.begin || !m.first_slice, lookahead);
      } else {
        stages_.Multiply(tiles.size(), panel, inputs, {in, filters, out}, false, lookahead);
        stages_.FinishOutputs(m, tiles, panel, out);
      }
    }
    bias_.Add(m, all.part, g.PixelsOf(g.out, tiles), channels);
  }

  WorkSplit split_;
  int64_t block_tiles_;
  Stages stages_;
  int64_t filter_floats_;
  int copies_;
  BiasGradient bias_;
};

// The workspace has all tiles; then each thread's panel of filters, and its results.
class FiltersInPanels {
 public:
  FiltersInPanels(const ConvolutionTask& task, const simd::WinogradKernels& variant)
      : stages_(task, variant, Geometry(task, variant).tiles, kInputsAtOnce),
        bias_(task, 1, PanelOf(task.threads)) {}

  static bool Suits(const ConvolutionTask& task, const Geometry& g) {
    const int64_t panels = CeilDiv(g.out.channels, task.floats->gemm.panel_width(g.out.channels));
    const bool balances = CeilDiv(panels, task.threads) * task.threads * 4 <= panels * 5;
    return task.slices == 1 && balances && g.tiles <= g.out.channels &&
           g.points * g.in.channels * g.out.channels > 4 * kCacheFloats;
  }

  int64_t workspace_floats() const { return bias_.workspace_end(); }

  void operator()(const ConvolutionOperands& m) const {
    const Geometry& g = stages_.geometry();
    const int threads = stages_.task().threads;
    ParallelFor(threads, g.tiles, 1, [&](Share some) {
      for (int64_t chunk = 0; chunk < chunks(); ++chunk) {
        stages_.TransformInputs(m, some, some.begin, InputsOf(chunk),
                                m.workspace + chunk * stages_.in_floats());
      }
    });
    bias_.Start(m);
    ParallelFor(threads, stages_.panels(), 1, [&](Share panels) {
      float* filters = m.workspace + PanelOf(panels.part);
      for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
        RunPanel(m, panel, {m.workspace, filters, filters + stages_.panel_floats()});
      }
    });
    bias_.Finish(m);
  }

 private:
  static constexpr int64_t kInputsAtOnce = 64;

  int64_t chunks() const { return CeilDiv(stages_.geometry().in.channels, kInputsAtOnce); }
  Share InputsOf(int64_t chunk) const {
    return {chunk * kInputsAtOnce,
            std::min((chunk + 1) * kInputsAtOnce, stages_.geometry().in.channels)};
  }

  void RunPanel(const ConvolutionOperands& m, int64_t panel, Stages::Points points) const {
    const Geometry& g = stages_.geometry();
    const Share tiles{0, g.tiles};
    if (stages_.weighs()) {
      stages_.TransformOutputGradients(m, tiles, panel, points.out);
      bias_.Add(m, 0, g.PixelsOf(g.out, tiles), stages_.ChannelsOf(panel));
    }
    for (int64_t chunk = 0; chunk < chunks(); ++chunk, points.in += stages_.in_floats()) {
      const Share inputs = InputsOf(chunk);
      if (!stages_.weighs()) stages_.TransformFilters(m, panel, inputs, points.filters);
      stages_.Multiply(g.tiles, panel, inputs, points, !stages_.weighs() && chunk > 0, nullptr);
      if (stages_.weighs()) stages_.FinishFilters(m, panel, inputs, points.filters, 1, 0);
    }
    if (!stages_.weighs()) stages_.FinishOutputs(m, tiles, panel, points.out);
  }

  int64_t PanelOf(int part) const {
    return chunks() * stages_.in_floats() + part * (stages_.panel_floats() + stages_.out_floats());
  }

  Stages stages_;
  BiasGradient bias_;
};

}  // namespace

double WinogradCost(const ConvolutionTask& task, const simd::WinogradKernels& variant) {
  const Geometry g(task, variant);
  const auto inputs = static_cast<double>(g.in.channels);
  const auto in_vectors = static_cast<double>(CeilDiv(g.in.channels, task.floats->lanes));
  const auto out_vectors = static_cast<double>(CeilDiv(g.out.channels, task.floats->lanes));
  // All for one point. A product costs a few steps more than its depth, to start and to store.
  const double multiply = (inputs + 6) * out_vectors;
  const double transform = static_cast<double>(2 + g.side) * (in_vectors + out_vectors);
  const double filters = 12 * inputs * out_vectors;
  return static_cast<double>(g.points) *
         (static_cast<double>(task.slices * g.tiles) * (multiply + transform) + filters);
}

Algorithm WinogradConvolution(const ConvolutionTask& task, const simd::WinogradKernels& variant) {
  std::string name = WinogradName(variant.tile);
  return FiltersInPanels::Suits(task, Geometry(task, variant))
             ? AlgorithmOf(FiltersInPanels(task, variant), std::move(name))
             : AlgorithmOf(TilesInBlocks(task, variant), std::move(name));
}

}  // namespace doppio::tuned
