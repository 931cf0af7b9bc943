// Convolution and its data's gradient as a matrix product: [pixels] x [patch] times [patch] x
// [channels]. No patch is ever copied; the product finds them through tables.

#include <vector>

#include "device/cpu/tuned/convolution_parts.h"
#include "device/cpu/tuned/patch_walk.h"

namespace doppio::tuned {
namespace {

// The pixels of the result that take the same taps, and their rows of the packed weights.
struct Phase {
  PatchWalk walk;
  std::vector<int64_t> patches;
  std::vector<int64_t> results;
  std::vector<int64_t> runs;
  int64_t run_words = 0;
  int64_t first_word = 0;

  int64_t words() const { return std::ssize(runs) * run_words; }
};

class PatchProduct {
 public:
  explicit PatchProduct(const ConvolutionTask& task)
      : task_(task),
        inputs_(task.source()[1]),
        outputs_(task.result()[1]),
        width_(task.simd->gemm.panel_width(outputs_)),
        panels_(CeilDiv(outputs_, width_)),
        split_(SplitOfPixels()),
        tap_rows_(task.taps(), -1) {
    const std::vector<AxisWalk> columns = WalksOf(task, 3);
    for (const AxisWalk& down : WalksOf(task, 2)) {
      for (const AxisWalk& across : columns) AddPhase(down, across);
    }
    split_ = split_.InBlocks(phases_[0].walk.blocks());
    // Taps that no pixel takes are packed all the same, out of the way.
    if (std::ranges::count(tap_rows_, -1) > 0) {
      std::ranges::replace(tap_rows_, -1, words_ * task.word_elements());
      words_ += CeilDiv(inputs_, task.word_elements());
      has_gaps_ = true;
    }
    for (int64_t input = 0; input < (task.backward() ? 1 : inputs_); ++input) {
      for (const int64_t row : tap_rows_) packed_rows_.push_back((row + input) * width_);
    }
    panel_floats_ = RoundUp(words_ * width_, 16);
    if (task.word_elements() == 2) scratch_floats_ = std::max(scratch_floats_, 2 * panel_floats_);
  }

  int64_t workspace_floats() const {
    return panels_ * panel_floats_ + task_.threads * scratch_floats_;
  }

  std::vector<int64_t> packed_layout() const {
    std::vector<int64_t> layout = tap_rows_;
    layout.insert(layout.end(), {inputs_, outputs_, width_, words_, task_.word_elements()});
    return layout;
  }
  int64_t packed_floats() const { return panels_ * panel_floats_; }
  void PackAll(const float* weights, float* packed) const {
    std::vector<float> scratch(task_.word_elements() == 2 ? task_.threads * scratch_floats_ : 0);
    PackPanels(weights, packed, scratch.data());
  }

  void operator()(const ConvolutionOperands& m) const {
    if (m.first_slice && m.packed == nullptr) PackPanels(m.weights, m.workspace, ScratchOf(m, 0));
    // The phases take turns, since their results lie between each other's.
    const int64_t turns = phases_[0].walk.blocks();
    split_.Run([&](int part, Share share, Share channels) {
      for (int64_t turn = share.begin; turn < share.end; ++turn) {
        for (const Phase& phase : phases_) {
          const int64_t blocks = phase.walk.blocks();
          for (int64_t i = blocks * turn / turns; i < blocks * (turn + 1) / turns; ++i) {
            Multiply(m, phase, i, /*is_fetched=*/turn > share.begin, channels, ScratchOf(m, part));
          }
        }
      }
    });
  }

 private:
  WorkSplit SplitOfPixels() const {
    const auto inputs = static_cast<double>(inputs_);
    const int64_t whole_words = task_.taps() * inputs_ / task_.word_elements();
    const auto words = static_cast<double>(whole_words);
    const auto cycles = [&](const WorkSplit::Load& load) {
      return load.blocks * load.channels * words / (2.0 * task_.simd->lanes) +
             kFetchCycles * (load.blocks * (inputs + load.channels) + words * load.channels);
    };
    return {task_.threads, {task_.y.Count() / task_.y[1]}, {outputs_, width_}, {}, cycles};
  }

  // Pixels to take through all panels of the weights. Few write their results nearly in order;
  // more make better use of weights that are too large for L2, and of a stage.
  int64_t BlockPixels() const {
    const int64_t words = task_.taps() * inputs_ / task_.word_elements();
    const bool has_few_weights = words * outputs_ <= (32 << 10);
    return task_.taps() > 1 ? 400 : has_few_weights ? 48 : 96;
  }

  void AddPhase(const AxisWalk& down, const AxisWalk& across) {
    Phase phase{PatchWalk(task_, down, across, BlockPixels(), split_.block_parts())};
    const PatchWalk& walk = phase.walk;
    phase.patches = walk.PatchOffsets();
    phase.results = walk.ResultOffsets();
    phase.run_words = CeilDiv(walk.taps_in_run() * inputs_, task_.word_elements());
    phase.first_word = words_;
    has_gaps_ |= walk.taps_in_run() * inputs_ % task_.word_elements() != 0;
    for (int64_t i = 0; i < std::ssize(down.taps); ++i) {
      for (int64_t j = 0; j < std::ssize(across.taps); j += walk.taps_in_run()) {
        phase.runs.push_back(walk.TapOffset(i, j));
        for (int64_t k = 0; k < walk.taps_in_run(); ++k) {
          tap_rows_[down.taps[i] * task_.window.columns.size + across.taps[j + k]] =
              words_ * task_.word_elements() + k * inputs_;
        }
        words_ += phase.run_words;
      }
    }
    scratch_floats_ = std::max(scratch_floats_, walk.stage_floats());
    phases_.push_back(std::move(phase));
  }

  float* ScratchOf(const ConvolutionOperands& m, int part) const {
    return m.workspace + panels_ * panel_floats_ + part * scratch_floats_;
  }

  // Only bfloat16 needs the threads' scratch memory.
  void PackPanels(const float* weights, float* packed, float* scratch) const {
    const bool pairs = task_.word_elements() == 2;
    // Only floats without gaps can be packed a few inputs at a time.
    const int64_t grain = has_gaps_ || pairs ? inputs_ : 16;
    ForEachPanelPiece(task_.threads, panels_, inputs_, grain, [&](int64_t panel, Share inputs) {
      float* words = packed + panel * panel_floats_;
      Pack(weights, panel, inputs, pairs ? scratch + inputs.part * scratch_floats_ : words, words);
    });
  }

  // A panel is [word][width]. `rows` takes it as floats first, and may be `words`.
  void Pack(const float* weights, int64_t panel, Share inputs, float* rows, float* words) const {
    const simd::PackingKernels& packing = task_.floats->packing;
    const int64_t count = std::min(width_, outputs_ - panel * width_);
    const int64_t taps = task_.taps();
    if (has_gaps_) {
      std::fill_n(rows, words_ * task_.word_elements() * width_, 0.0F);
    } else if (count < width_) {
      for (const int64_t row : tap_rows_) {
        std::fill_n(rows + (row + inputs.begin) * width_, inputs.size() * width_, 0.0F);
      }
    }
    if (!task_.backward()) {
      packing.transpose({.rows = count,
                         .columns = inputs.size() * taps,
                         .source_step = inputs_ * taps,
                         .target_rows = packed_rows_.data() + inputs.begin * taps},
                        weights + (panel * width_ * inputs_ + inputs.begin) * taps, rows);
    } else if (taps == 1) {
      packing.copy(
          inputs.size(), count,
          {const_cast<float*>(weights) + inputs.begin * outputs_ + panel * width_, outputs_},
          {rows + packed_rows_[0] + inputs.begin * width_, width_});
    } else {
      for (int64_t input = inputs.begin; input < inputs.end; ++input) {
        packing.transpose({.rows = count,
                           .columns = taps,
                           .source_step = taps,
                           .target_rows = packed_rows_.data()},
                          weights + (input * outputs_ + panel * width_) * taps,
                          rows + input * width_);
      }
    }
    if (rows != words) {
      task_.simd->packing.pair_floats(words_, width_, {rows, 2 * width_}, rows + width_,
                                      {words, width_});
    }
  }

  void Multiply(const ConvolutionOperands& m, const Phase& phase, int64_t index, bool is_fetched,
                Share channels, float* stage) const {
    const PatchWalk& walk = phase.walk;
    const PatchWalk::Block block = walk.block(index);
    const bool streams = m.result.step < 2 * channels.size();
    Prefetch prefetch;
    if (&phase == phases_.data()) {
      prefetch.AddUpcoming(m, {index, index + 1}, walk.blocks());
      const PatchWalk::Block next = walk.block(index + 1);
      if (streams) prefetch.AddResult(m, outputs_, walk.ResultPixels(next));
      prefetch.Add(m.source, inputs_, walk.SourcePixels(next));
    }
    const float* packed = m.packed != nullptr ? m.packed : m.workspace;
    packed += channels.begin / width_ * panel_floats_;
    const int64_t panels = CeilDiv(channels.size(), width_);
    // Kept weights come from memory, and the first block fetches each panel during the one before.
    if (m.packed != nullptr && m.first_slice && !is_fetched && panels > 1 && phases_.size() == 1) {
      prefetch.Add(packed + panel_floats_, (panels - 1) * panel_floats_);
    }
    const int64_t rows = walk.PixelsOf(block);
    const int64_t offset = walk.FirstResult(block) * m.result.step + channels.begin;
    task_.simd->gemm.multiply(
        {.rows = rows,
         .columns = channels.size(),
         .panel_width = width_,
         .a = walk.Source(m.source, block, {}, stage),
         .a_rows = phase.patches.data(),
         .a_runs = phase.runs.data(),
         .runs = std::ssize(phase.runs),
         .run_words = phase.run_words,
         .a_step = task_.word_elements(),
         .b = packed + phase.first_word * width_,
         .b_depth_step = width_,
         .b_panel_step = panel_floats_,
         .c = m.result.At(offset),
         .c_rows = phase.results.data(),
         .c_panel_step = width_,
         .epilogue = Advanced(m.epilogue, offset * m.result.element_bytes, channels.begin),
         .c_is_cold = !streams || !is_fetched,
         .lookahead = prefetch.Over(rows, panels, phase.words())});
    if (m.tail) {
      walk.ForEachResultRun(block, [&](Share pixels, int64_t stride) {
        m.tail.Apply(m.result, pixels, channels, stride);
      });
    }
  }

  ConvolutionTask task_;
  int64_t inputs_;
  int64_t outputs_;
  int64_t width_;
  int64_t panels_;
  WorkSplit split_;
  std::vector<int64_t> tap_rows_;     // The row of the weights' matrix for each tap's first input.
  std::vector<int64_t> packed_rows_;  // Where the values of one filter, or one of its inputs, go.
  std::vector<Phase> phases_;
  int64_t words_ = 0;  // The depth of the packed weights.
  bool has_gaps_ = false;
  int64_t panel_floats_ = 0;
  int64_t scratch_floats_ = 0;
};

}  // namespace

double GemmCost(const ConvolutionTask& task) {
  const auto pixels = static_cast<double>(task.slices * task.x[0] * task.result().CountFrom(2));
  const auto words =
      static_cast<double>(CeilDiv(task.taps() * task.source()[1], task.word_elements()));
  const auto vectors = static_cast<double>(CeilDiv(task.result()[1], task.simd->lanes));
  // In bfloat16 the runs are half as long, and narrow tiles do not hide the steps between them.
  const double between_runs = task.word_elements() == 2 ? 0.4 * words : 0;
  return pixels * (vectors * (words + 6) + between_runs) + 12 * words * vectors;
}

Algorithm GemmConvolution(const ConvolutionTask& task) {
  return AlgorithmOf(PatchProduct(task), "gemm");
}

}  // namespace doppio::tuned
