#pragma once

#include <algorithm>

#include "device/cpu/tuned/convolution.h"

// The parts that the convolution algorithms share.
namespace doppio::tuned {

// How threads share a product: each takes some blocks of pixels, and some output channels. Wide
// layers go by channel, which spares each thread the others' weights and partial gradients.
class WorkSplit {
 public:
  WorkSplit(int threads, int64_t blocks, int64_t channels, int64_t panel_width, bool by_channel)
      : blocks_(blocks), channels_(channels), panel_width_(panel_width) {
    const int64_t panels = CeilDiv(channels, panel_width);
    // Cutting the channels must not cost more than a tenth in balance.
    const auto balances = [&](int parts) {
      return CeilDiv(panels, parts) * panel_width * parts * 10 <= channels * 11;
    };
    for (int parts = 2; parts <= std::min<int64_t>(threads, panels); ++parts) {
      const bool too_few_blocks = blocks * channel_parts_ < threads;
      if (threads % parts == 0 && (too_few_blocks || (by_channel && balances(parts)))) {
        channel_parts_ = parts;
      }
    }
    block_parts_ = static_cast<int>(std::min<int64_t>(threads / channel_parts_, blocks));
  }

  int parts() const { return block_parts_ * channel_parts_; }
  int block_parts() const { return block_parts_; }
  int64_t most_blocks() const { return CeilDiv(blocks_, block_parts_); }
  int64_t most_channels() const {
    return CeilDiv(CeilDiv(channels_, panel_width_), channel_parts_) * panel_width_;
  }

  // Calls body(part, blocks, channels) on each thread. Channels start at a panel.
  template <typename Body>
  void Run(const Body& body) const {
    ForEachPart(parts(), [&](int part) {
      body(part, ShareOf(blocks_, block_parts_, part / channel_parts_),
           ShareOf(channels_, channel_parts_, part % channel_parts_, panel_width_));
    });
  }

 private:
  int64_t blocks_;
  int64_t channels_;
  int64_t panel_width_;
  int block_parts_ = 1;
  int channel_parts_ = 1;
};

// Adds `parts` arrays of `count` floats, `step` apart, into the first.
inline void AddParts(const simd::Kernels& floats, float* first, int64_t count, int parts,
                     int64_t step) {
  for (int part = 1; part < parts; ++part) {
    floats.elementwise.combine(count, first, 1, first + part * step, 1, false, first);
  }
}

// Collects the memory that the next block needs, for the products of this one to fetch.
class Prefetch {
 public:
  // Adds some channels of those pixels, unless most of the memory between them holds other
  // channels.
  void Add(const Images& images, int64_t channels, Share pixels) {
    if (images.data == nullptr || pixels.size() <= 0 || images.step >= 2 * channels) return;
    AddBytes(images.From(pixels.begin).data, pixels.size() * images.step * images.element_bytes);
  }

  void Add(const float* floats, int64_t count) { AddBytes(floats, 4 * count); }

  // Adds a block of a matrix whose rows are `step` apart.
  void Add(const float* floats, int64_t rows, int64_t columns, int64_t step) {
    if (rows <= 0) return;
    lookahead_.ranges[lookahead_.count++] = {reinterpret_cast<const char*>(floats), 4 * columns,
                                             rows - 1, 4 * columns, 4 * (step - columns)};
    bytes_ += 4 * rows * columns;
  }

  void AddResult(const ConvolutionOperands& m, int64_t channels, Share pixels) {
    Add(m.result, channels, pixels);
    Add(m.result.On(m.epilogue.gate), channels, pixels);
    if (m.epilogue.addend == m.result.data) return;
    Add(m.result.On(m.epilogue.addend), channels, pixels);
  }

  // Spreads the fetching over matrix products whose sizes add up to these.
  simd::Lookahead* Over(int64_t rows, int64_t panels, int64_t depth) {
    constexpr int64_t kTallestTile = 8;
    lookahead_.pace =
        CeilDiv(bytes_, std::max<int64_t>(CeilDiv(rows, kTallestTile) * panels * depth, 1));
    return &lookahead_;
  }

  // The same for a sparse product, in whole cache lines.
  simd::Lookahead* OverSparse(int64_t rows, int64_t panels) {
    lookahead_.pace = RoundUp(CeilDiv(bytes_, rows * panels), 64);
    return &lookahead_;
  }

 private:
  void AddBytes(const void* first, int64_t bytes) {
    lookahead_.ranges[lookahead_.count++] = {static_cast<const char*>(first), bytes};
    bytes_ += bytes;
  }

  simd::Lookahead lookahead_;
  int64_t bytes_ = 0;
};

// The bias's gradient, summed from blocks of dy while they are in cache.
class BiasGradient {
 public:
  // The sums lie in the workspace from float `first` on.
  BiasGradient(const ConvolutionTask& task, int parts, int64_t first)
      : simd_(task.simd),
        channels_(task.y[1]),
        step_(RoundUp(channels_, 16)),
        parts_(parts),
        first_(RoundUp(first, 16)) {}

  int64_t workspace_end() const { return first_ + 3 * step_ * parts_; }

  void Start(const ConvolutionOperands& m) const {
    if (m.bias_gradient == nullptr || !m.first_slice) return;
    for (int part = 0; part < parts_; ++part) std::fill_n(Totals(m, part), channels_, 0.0);
  }

  void Add(const ConvolutionOperands& m, int part, Share pixels, Share channels) const {
    if (m.bias_gradient == nullptr) return;
    constexpr int64_t kRowsInFloats = 256;
    double* totals = Totals(m, part) + channels.begin;
    float* sums = m.workspace + first_ + (3 * part + 2) * step_ + channels.begin;
    for (int64_t first = pixels.begin; first < pixels.end; first += kRowsInFloats) {
      std::fill_n(sums, channels.size(), 0.0F);
      simd_->channels.add_products({}, std::min(kRowsInFloats, pixels.end - first), channels.size(),
                                   m.result.From(first, channels.begin), {}, sums, nullptr);
      for (int64_t c = 0; c < channels.size(); ++c) totals[c] += sums[c];
    }
  }

  void Finish(const ConvolutionOperands& m) const {
    if (m.bias_gradient == nullptr || !m.last_slice) return;
    for (int64_t c = 0; c < channels_; ++c) {
      double total = 0;
      for (int part = 0; part < parts_; ++part) total += Totals(m, part)[c];
      m.bias_gradient[c] = static_cast<float>(total);
    }
  }

 private:
  double* Totals(const ConvolutionOperands& m, int part) const {
    return reinterpret_cast<double*>(m.workspace + first_ + 3 * step_ * part);
  }

  const simd::Kernels* simd_;
  int64_t channels_;
  int64_t step_;
  int parts_;
  int64_t first_;
};

}  // namespace doppio::tuned
