// The three passes of a 1x1 convolution as paired products, which simd/paired.cc explains. Both
// operands are packed into strips, a block at a time, so that they stay in L2.

#include <array>
#include <cmath>
#include <vector>

#include "device/cpu/tuned/convolution_parts.h"

namespace doppio::tuned {
namespace {

constexpr int64_t kMostPixels = 384;        // In a block.
constexpr int64_t kMostChannels = 512;      // In the strips that a block keeps.
constexpr int64_t kCacheFloats = 64 << 10;  // A quarter of L2.
using PixelOffsets = std::array<int64_t, kMostPixels>;

// The size of the fewest equal parts of `count` that are at most `most`, a multiple of `grain`.
int64_t EvenPart(int64_t count, int64_t most, int64_t grain) {
  return RoundUp(CeilDiv(count, CeilDiv(count, most)), grain);
}

int64_t StripFloats(const ConvolutionTask& task, int64_t depth) {
  return PaddedStep((simd::kStripHeaderVectors + RoundUp(depth, simd::kPairedStep)) *
                    task.simd->lanes);
}

int64_t PixelsOf(const ConvolutionTask& task) { return task.y[0] * task.y[2] * task.y[3]; }

// Whether x has pixels that no pixel of y takes.
bool SkipsPixels(const ConvolutionTask& task) {
  return task.x[2] != task.y[2] || task.x[3] != task.y[3];
}

// The pixel of x that a pixel of y takes. Both are numbered through the batch.
int64_t PixelOfX(const ConvolutionTask& task, int64_t pixel) {
  if (!SkipsPixels(task)) return pixel;
  const int64_t row = pixel / task.y[3];
  return (row / task.y[2] * task.x[2] + row % task.y[2] * task.window.rows.stride) * task.x[3] +
         pixel % task.y[3] * task.window.columns.stride;
}

// Where some pixels of y lie in y, and where theirs lie in x.
struct BlockOffsets {
  BlockOffsets(const ConvolutionTask& task, Share pixels) {
    for (int64_t i = 0; i < pixels.size();) {
      const int64_t left = task.y[3] - (pixels.begin + i) % task.y[3];
      int64_t pixel = PixelOfX(task, pixels.begin + i);
      for (const int64_t end = std::min(i + left, pixels.size()); i < end; ++i) {
        x[i] = pixel * task.x_step;
        y[i] = (pixels.begin + i) * task.y_step;
        pixel += task.window.columns.stride;
      }
    }
  }

  PixelOffsets x;
  PixelOffsets y;
};

double ProductCycles(const ConvolutionTask& task, double pixels, double inputs, double outputs) {
  return pixels * inputs * outputs / (3.0 * task.simd->lanes);
}

simd::Lookahead* OverTiles(Prefetch& prefetch, const ConvolutionTask& task, int64_t rows,
                           int64_t columns, int64_t depth) {
  return prefetch.Over(rows, CeilDiv(columns, 2 * task.simd->lanes), depth / simd::kPairedStep);
}

// The forward pass and the data's gradient: [pixels] x [inputs] times [inputs] x [outputs]. The
// packed weights have each input's size, then its inverse, then the strips of each block in depth.
class PairedImages {
 public:
  explicit PairedImages(const ConvolutionTask& task)
      : task_(task),
        lanes_(task.simd->lanes),
        inputs_(task.source()[1]),
        outputs_(task.result()[1]),
        depth_(EvenPart(inputs_, kMostChannels, 16)),
        strip_floats_(StripFloats(task, depth_)),
        strips_(CeilDiv(outputs_, lanes_)),
        block_pixels_(BlockPixels()),
        columns_(EvenPart(outputs_, RoundUp(kCacheFloats / depth_, 2 * lanes_), 2 * lanes_)),
        weight_rows_(EvenlySpaced(task.y[1], task.x[1])),
        partial_rows_(EvenlySpaced(block_pixels_, PaddedStep(outputs_))),
        split_(task.threads, {PixelsOf(task), lanes_}, {outputs_, 2 * lanes_}, {},
               [&](const WorkSplit::Load& load) {
                 const auto inputs = static_cast<double>(inputs_);
                 return ProductCycles(task, load.blocks, inputs, load.channels) +
                        kFetchCycles * inputs * (load.blocks + load.channels);
               }) {}

  int64_t workspace_floats() const { return packed_floats() + task_.threads * scratch_floats(); }

  std::vector<int64_t> packed_layout() const { return {inputs_, outputs_, depth_, strip_floats_}; }
  int64_t packed_floats() const { return StripOf(CeilDiv(inputs_, depth_), 0); }

  void PackAll(const float* weights, float* packed) const {
    MeasureInputs(weights, packed);
    const float* inverses = packed + RoundUp(inputs_, 16);
    const simd::PairedKernels& paired = task_.simd->paired;
    ForEachPanelPiece(
        task_.threads, CeilDiv(inputs_, depth_), outputs_, lanes_,
        [&](int64_t block, Share outputs) {
          const int64_t first = block * depth_;
          for (int64_t output = outputs.begin; output < outputs.end; output += lanes_) {
            const auto [column, row] =
                task_.backward() ? std::pair(output, first) : std::pair(first, output);
            (task_.backward() ? paired.pack_columns : paired.pack_rows)(
                {weights + column, &weight_rows_[row], std::min(lanes_, outputs_ - output),
                 std::min(depth_, inputs_ - first), inverses + first},
                packed + StripOf(block, output));
          }
        });
  }

  void operator()(const ConvolutionOperands& m) const {
    if (m.first_slice && m.packed == nullptr) PackAll(m.weights, m.workspace);
    split_.Run([&](int part, Share pixels, Share outputs) {
      const int64_t size = EvenPart(pixels.size(), block_pixels_, lanes_);
      for (int64_t first = pixels.begin; first < pixels.end; first += size) {
        const Share block{first, std::min(first + size, pixels.end)};
        RunBlock(m, block, {block.end, std::min(block.end + size, pixels.end)}, outputs,
                 m.workspace + packed_floats() + part * scratch_floats());
      }
    });
  }

 private:
  // Few pixels write their results nearly in order; more make better use of weights that are too
  // large for L2.
  int64_t BlockPixels() const { return inputs_ * outputs_ <= kCacheFloats ? 32 : 128; }

  int64_t StripOf(int64_t depth_block, int64_t output) const {
    return 2 * RoundUp(inputs_, 16) + (depth_block * strips_ + output / lanes_) * strip_floats_;
  }

  // A thread has the strips of its pixels and then, if there are several blocks in depth, the sums.
  int64_t pixel_floats() const { return block_pixels_ / lanes_ * strip_floats_; }
  int64_t scratch_floats() const {
    return pixel_floats() + (depth_ < inputs_ ? block_pixels_ * PaddedStep(outputs_) : 0);
  }

  // The size of each input's weights moves from them to the images. Otherwise a large input with
  // small weights, as BatchNorm makes them, would take the digits of all others.
  void MeasureInputs(const float* weights, float* sizes) const {
    float* inverses = sizes + RoundUp(inputs_, 16);
    ParallelFor(task_.threads, inputs_, 16, [&](Share share) {
      std::fill(sizes + share.begin, sizes + share.end, 0.0F);
      if (!task_.backward()) {
        constexpr int64_t kRows = 16;  // So few streams are all prefetched.
        std::fill(inverses + share.begin, inverses + share.end, 0.0F);
        for (int64_t row = 0; row < outputs_; row += kRows) {
          task_.floats->channels.add_moments(std::min(kRows, outputs_ - row), share.size(),
                                             Images{weights, inputs_}.From(row, share.begin),
                                             nullptr, inverses + share.begin, sizes + share.begin);
        }
      }
      for (int64_t i = share.begin; i < share.end; ++i) {
        const auto squares = task_.backward()
                                 ? static_cast<float>(task_.floats->update.sum_of_squares(
                                       outputs_, weights + i * outputs_))
                                 : sizes[i];
        sizes[i] = std::isfinite(squares) ? std::sqrt(std::max(squares, 0x1p-80F)) : 1;
        inverses[i] = 1 / sizes[i];
      }
    });
  }

  void RunBlock(const ConvolutionOperands& m, Share block, Share next, Share outputs,
                float* scratch) const {
    const BlockOffsets offsets(task_, block);
    const PixelOffsets& sources = task_.backward() ? offsets.y : offsets.x;
    const PixelOffsets& results = task_.backward() ? offsets.x : offsets.y;
    const float* packed = m.packed != nullptr ? m.packed : m.workspace;
    Prefetch prefetch;
    prefetch.AddUpcoming(m, block, PixelsOf(task_));
    if (block_pixels_ * outputs_ <= kCacheFloats / 2 && !(task_.backward() && SkipsPixels(task_))) {
      prefetch.AddResult(m, outputs.size(), next);
    }
    if (task_.backward() || !SkipsPixels(task_)) prefetch.Add(m.source, inputs_, next);
    simd::Lookahead* lookahead = OverTiles(prefetch, task_, block.size(), outputs.size(), inputs_);
    float* partial = scratch + pixel_floats();
    for (int64_t first = 0; first < inputs_; first += depth_) {
      const int64_t depth = std::min(depth_, inputs_ - first);
      for (int64_t i = 0; i < block.size(); i += lanes_) {
        task_.simd->paired.pack_rows({static_cast<const float*>(m.source.At(first)), &sources[i],
                                      std::min(lanes_, block.size() - i), depth, packed + first},
                                     scratch + i / lanes_ * strip_floats_);
      }
      for (int64_t output = outputs.begin; output < outputs.end; output += columns_) {
        simd::PairedProduct product{.rows = block.size(),
                                    .columns = std::min(columns_, outputs.end - output),
                                    .depth = depth,
                                    .a = scratch,
                                    .b = packed + StripOf(first / depth_, output),
                                    .strip_step = strip_floats_,
                                    .earlier = first > 0 ? partial + output : nullptr,
                                    .earlier_step = PaddedStep(outputs_),
                                    .c = partial + output,
                                    .c_rows = partial_rows_.data(),
                                    .lookahead = lookahead};
        if (first + depth == inputs_) {
          product.c = static_cast<float*>(m.result.At(output));
          product.c_rows = results.data();
          product.epilogue = Advanced(m.epilogue, output * m.result.element_bytes, output);
        }
        task_.simd->paired.multiply(product);
      }
    }
    if (task_.backward() && SkipsPixels(task_)) FinishSkipped(m, block, outputs);
    m.tail.Apply(
        m.result,
        task_.backward() ? Share{PixelOfX(task_, block.begin), PixelOfX(task_, block.end)} : block,
        outputs);
  }

  // The pixels of x that follow those of a block get a gradient of 0, and then the epilogue.
  void FinishSkipped(const ConvolutionOperands& m, Share block, Share outputs) const {
    if (m.epilogue.addend == m.result.data && m.epilogue.gate == nullptr) return;
    for (int64_t pixel = block.begin; pixel < block.end; ++pixel) {
      const int64_t end = PixelOfX(task_, pixel + 1);
      for (int64_t skipped = PixelOfX(task_, pixel) + 1; skipped < end; ++skipped) {
        const int64_t at = skipped * task_.x_step + outputs.begin;
        const simd::Epilogue epilogue = Advanced(m.epilogue, at * m.result.element_bytes, 0);
        auto* dx = static_cast<float*>(m.result.At(at));
        if (epilogue.addend == nullptr) {
          std::fill_n(dx, outputs.size(), 0.0F);
        } else if (epilogue.gate == nullptr) {
          std::copy_n(static_cast<const float*>(epilogue.addend), outputs.size(), dx);
        } else {
          task_.simd->elementwise.gate(outputs.size(), epilogue.addend, epilogue.gate, 0, dx);
        }
      }
    }
  }

  ConvolutionTask task_;
  int64_t lanes_;
  int64_t inputs_;
  int64_t outputs_;
  int64_t depth_;  // Of a block.
  int64_t strip_floats_;
  int64_t strips_;  // Of the weights, in each block of depth.
  int64_t block_pixels_;
  int64_t columns_;  // The weights of so many outputs stay in L2 while a block's pixels pass by.
  std::vector<int64_t> weight_rows_;
  std::vector<int64_t> partial_rows_;
  WorkSplit split_;
};

// The weights' gradient: transposed dy times x, summed over blocks of pixels. The first share of
// the pixels sums into the blob itself, and the others into the workspace.
class PairedWeightGradient {
 public:
  explicit PairedWeightGradient(const ConvolutionTask& task)
      : task_(task),
        lanes_(task.simd->lanes),
        inputs_(task.x[1]),
        filters_(task.y[1]),
        split_(task.threads, {PixelsOf(task)}, {filters_, lanes_}, {inputs_, 2 * lanes_},
               [&](const WorkSplit::Load& load) {
                 const double trips = load.block_parts > 1 ? 3 : 1;
                 return ProductCycles(task, load.blocks, load.rows, load.channels) +
                        kFetchCycles * (load.blocks * (load.rows + load.channels) +
                                        trips * load.rows * load.channels);
               }),
        block_pixels_(BlockPixels()),
        strip_floats_(StripFloats(task, block_pixels_)),
        keeps_x_(split_.RowsOf(0).size() <= split_.most_channels()),
        kept_(EvenPart(keeps_x_ ? split_.RowsOf(0).size() : split_.most_channels(), kMostChannels,
                       2 * lanes_)),
        sums_floats_(RoundUp(filters_ * inputs_, 16)),
        sum_rows_(EvenlySpaced(filters_, inputs_)),
        bias_(task, split_.block_parts(), ScratchOf(split_.parts())) {}

  int64_t workspace_floats() const { return bias_.workspace_end(); }

  void operator()(const ConvolutionOperands& m) const {
    split_.Run([&](int part, Share pixels, Share filters) {
      const Share inputs = split_.RowsOf(part);
      if (inputs.begin == 0) bias_.Start(m, pixels.part, filters);
      for (int64_t first = pixels.begin; first < pixels.end; first += block_pixels_) {
        AddBlock(m, first, pixels, filters, inputs, m.workspace + ScratchOf(part));
      }
    });
    if (!m.last_slice) return;
    bias_.Finish(m);
    if (split_.block_parts() == 1) return;
    ParallelFor(task_.threads, filters_ * inputs_, 1024, [&](Share share) {
      float* total = m.weights + share.begin;
      for (int part = 1; part < split_.block_parts(); ++part) {
        task_.floats->elementwise.combine(share.size(), total, 1, SumsOf(m, part) + share.begin, 1,
                                          false, total);
      }
    });
  }

 private:
  // One operand: some channels of a block's pixels.
  struct Side {
    const Images& images;
    const PixelOffsets& pixels;
    Share channels;
  };

  // With few pixels this block and the next fit in L2. More pay for sums that do not.
  int64_t BlockPixels() const {
    const int64_t most = inputs_ * filters_ <= kCacheFloats ? kMostPixels / 3 : kMostPixels;
    return EvenPart(split_.most_blocks(), most, simd::kPairedStep);
  }

  int64_t passing() const { return 2 * lanes_; }

  float* SumsOf(const ConvolutionOperands& m, int part) const {
    return part == 0 ? m.weights : m.workspace + (part - 1) * sums_floats_;
  }

  int64_t ScratchOf(int part) const {
    return (split_.block_parts() - 1) * sums_floats_ +
           part * (kept_ + passing()) / lanes_ * strip_floats_;
  }

  // Packs up to `count` channels from `first` on, and returns which.
  Share Pack(const Side& side, int64_t first, int64_t count, int64_t depth, float* strips) const {
    const Share channels{first, std::min(first + count, side.channels.end)};
    for (; first < channels.end; first += lanes_, strips += strip_floats_) {
      task_.simd->paired.pack_columns(
          {static_cast<const float*>(side.images.At(first)), side.pixels.data(),
           std::min(lanes_, channels.end - first), depth},
          strips);
    }
    return channels;
  }

  // The strips of the narrower side are kept in L2, and those of the other pass by them.
  void AddBlock(const ConvolutionOperands& m, int64_t first, Share all, Share filters, Share inputs,
                float* scratch) const {
    const Share pixels{first, std::min(first + block_pixels_, all.end)};
    const Share next{pixels.end, std::min(pixels.end + block_pixels_, all.end)};
    const int64_t depth = pixels.size();
    const BlockOffsets offsets(task_, pixels);
    Prefetch prefetch;
    prefetch.AddUpcoming(m, pixels, all.end);
    if (!SkipsPixels(task_)) prefetch.Add(m.source, inputs.size(), next);
    prefetch.Add(m.result, filters.size(), next);
    simd::Lookahead* lookahead = OverTiles(prefetch, task_, filters.size(), inputs.size(), depth);
    if (inputs.begin == 0) bias_.Add(m, all.part, pixels, filters);
    const Side x{m.source, offsets.x, inputs};
    const Side dy{m.result, offsets.y, filters};
    const Side& kept = keeps_x_ ? x : dy;
    const Side& other = keeps_x_ ? dy : x;
    float* other_strips = scratch + kept_ / lanes_ * strip_floats_;
    const int64_t step = passing();
    for (int64_t i = kept.channels.begin; i < kept.channels.end; i += kept_) {
      const Share some = Pack(kept, i, kept_, depth, scratch);
      for (int64_t j = other.channels.begin; j < other.channels.end; j += step) {
        const Share others = Pack(other, j, step, depth, other_strips);
        const Share rows = keeps_x_ ? others : some;
        const Share columns = keeps_x_ ? some : others;
        simd::PairedProduct product{.rows = rows.size(),
                                    .columns = columns.size(),
                                    .depth = depth,
                                    .a = keeps_x_ ? other_strips : scratch,
                                    .b = keeps_x_ ? scratch : other_strips,
                                    .strip_step = strip_floats_,
                                    .c = SumsOf(m, all.part) + columns.begin,
                                    .c_rows = &sum_rows_[rows.begin],
                                    .lookahead = lookahead};
        if (first > all.begin || !m.first_slice) product.epilogue.addend = product.c;
        task_.simd->paired.multiply(product);
      }
    }
  }

  ConvolutionTask task_;
  int64_t lanes_;
  int64_t inputs_;
  int64_t filters_;
  WorkSplit split_;
  int64_t block_pixels_;
  int64_t strip_floats_;
  bool keeps_x_;
  int64_t kept_;  // The channels that are kept at a time.
  int64_t sums_floats_;
  std::vector<int64_t> sum_rows_;
  BiasGradient bias_;
};

}  // namespace

bool PairedPays(const ConvolutionTask& task) {
  // Each value that is packed must serve enough products.
  if (PixelsOf(task) * task.slices < 384) return false;
  if (task.pass != Pass::kWeightGradient) return std::min(task.x[1], task.y[1]) >= 96;
  return task.x[1] * task.y[1] >= 48 * (task.x[1] + task.y[1]);
}

Algorithm PairedConvolution(const ConvolutionTask& task) {
  return task.pass == Pass::kWeightGradient ? AlgorithmOf(PairedWeightGradient(task), "paired")
                                            : AlgorithmOf(PairedImages(task), "paired");
}

}  // namespace doppio::tuned
