// A convolution with stride s is one without a stride on smaller images, whose pixels each hold
// s x s of the given ones, and with filters that are folded in the same way. Winograd's algorithm
// can take that one.

#include <algorithm>
#include <utility>

#include "device/cpu/tuned/convolution_parts.h"

namespace doppio::tuned {
namespace {

// The workspace has the folded images, the folded filters or their gradient, a pixel of zeros, and
// then that of the inner algorithm.
class Phases {
 public:
  Phases(const ConvolutionTask& task, Algorithm inner)
      : task_(task),
        folded_(WithoutStride(task)),
        inner_(std::move(inner)),
        filters_at_(RoundUp(folded_.x.Count(), 16)),
        filter_floats_(folded_.x[1] * folded_.taps()),
        zeros_at_(filters_at_ + RoundUp(task.y[1] * filter_floats_, 16)),
        inner_at_(zeros_at_ + RoundUp(task.y[1], 16)) {
    const auto& [rows, columns] = task.window;
    const int64_t side = folded_.window.columns.size;
    for (int64_t c = 0; c < task.x[1]; ++c) {
      for (int64_t i = 0; i < rows.size; ++i) {
        for (int64_t j = 0; j < columns.size; ++j) {
          const int64_t phase = i % rows.stride * columns.stride + j % columns.stride;
          places_.push_back((phase * task.x[1] + c) * folded_.taps() + i / rows.stride * side +
                            j / columns.stride);
        }
      }
    }
  }

  int64_t workspace_floats() const { return inner_at_ + inner_.workspace_floats; }

  void operator()(const ConvolutionOperands& m) const {
    const bool is_forward = task_.pass == Pass::kForward;
    ConvolutionOperands inner = m;
    inner.source = {m.workspace, folded_.x_step};
    inner.weights = m.workspace + filters_at_;
    inner.workspace = m.workspace + inner_at_;
    if (is_forward && m.first_slice) {
      std::fill(inner.weights, inner.workspace, 0.0F);
      ForEachWeight(
          [&](int64_t given, int64_t folded) { inner.weights[folded] = m.weights[given]; });
    }
    ParallelFor(task_.threads, folded_.x[0] * folded_.x[2], 1, [&](Share rows) {
      for (int64_t row = rows.begin; row < rows.end; ++row) FoldRow(m.source, row, m.workspace);
    });
    inner_.run(inner);
    if (is_forward) {
      RestoreZeros(m);
    } else if (m.last_slice) {
      ForEachWeight(
          [&](int64_t given, int64_t folded) { m.weights[given] = inner.weights[folded]; });
    }
  }

 private:
  // Calls visit(offset in the blob, offset in the folded filters).
  template <typename Visit>
  void ForEachWeight(Visit visit) const {
    const int64_t size = std::ssize(places_);
    ParallelFor(task_.threads, task_.y[1], CeilDiv(kElementGrain, size), [&](Share filters) {
      for (int64_t filter = filters.begin; filter < filters.end; ++filter) {
        for (int64_t i = 0; i < size; ++i) {
          visit(filter * size + i, filter * filter_floats_ + places_[i]);
        }
      }
    });
  }

  const float* PixelOf(const Images& x, int64_t image, int64_t row, int64_t column) const {
    return static_cast<const float*>(x.From((image * task_.x[2] + row) * task_.x[3] + column).data);
  }

  // `row` is numbered through the batch.
  void FoldRow(const Images& x, int64_t row, float* images) const {
    const auto& [rows, columns] = task_.window;
    const int64_t channels = task_.x[1];
    float* folded = images + row * folded_.x[3] * folded_.x_step;
    std::fill_n(folded, folded_.x[3] * folded_.x_step, 0.0F);
    for (int64_t i = 0; i < rows.stride; ++i) {
      const int64_t from = row % folded_.x[2] * rows.stride + i - rows.pad;
      if (from < 0 || from >= task_.x[2]) continue;
      for (int64_t j = 0; j < columns.stride; ++j) {
        const int64_t first = CeilDiv(std::max<int64_t>(columns.pad - j, 0), columns.stride);
        const int64_t left = first * columns.stride + j - columns.pad;
        if (left >= task_.x[3] || first >= folded_.x[3]) continue;
        task_.floats->packing.copy(
            std::min(CeilDiv(task_.x[3] - left, columns.stride), folded_.x[3] - first), channels,
            {const_cast<float*>(PixelOf(x, row / folded_.x[2], from, left)),
             x.step * columns.stride},
            {folded + first * folded_.x_step + (i * columns.stride + j) * channels,
             folded_.x_step});
      }
    }
  }

  bool IsWindowBlank(const Images& x, int64_t image, int64_t row, int64_t column) const {
    const auto& [rows, columns] = task_.window;
    const int64_t top = row * rows.stride - rows.pad;
    const int64_t left = column * columns.stride - columns.pad;
    for (int64_t i = std::max<int64_t>(top, 0); i < std::min(top + rows.size, task_.x[2]); ++i) {
      for (int64_t j = std::max<int64_t>(left, 0); j < std::min(left + columns.size, task_.x[3]);
           ++j) {
        const float* pixel = PixelOf(x, image, i, j);
        if (std::any_of(pixel, pixel + task_.x[1], [](float value) { return value != 0; })) {
          return false;
        }
      }
    }
    return true;
  }

  // The inner algorithm keeps a result exactly 0 only if the whole folded window is blank, and that
  // may reach further than the given one.
  void RestoreZeros(const ConvolutionOperands& m) const {
    const auto& [rows, columns] = task_.window;
    if (rows.size % rows.stride == 0 && columns.size % columns.stride == 0) return;
    const simd::ChannelMap map{
        .scale = m.epilogue.gain, .shift = m.epilogue.bias, .relu = m.epilogue.relu};
    const int64_t width = task_.y[3];
    const int64_t grain = CeilDiv(kElementGrain / 8, width);
    ParallelFor(task_.threads, task_.y[0] * task_.y[2], grain, [&](Share share) {
      for (int64_t row = share.begin; row < share.end; ++row) {
        const int64_t image = row / task_.y[2];
        const int64_t within = row % task_.y[2];
        for (int64_t column = 0; column < width; ++column) {
          if (!IsWindowBlank(m.source, image, within, column)) continue;
          const int64_t pixel = row * width + column;
          task_.floats->channels.apply(map, 1, task_.y[1], {m.workspace + zeros_at_},
                                       m.result.On(m.epilogue.addend).From(pixel),
                                       m.result.From(pixel));
          m.tail.Apply(m.result, {pixel, pixel + 1}, {0, task_.y[1]});
        }
      }
    });
  }

  ConvolutionTask task_;
  ConvolutionTask folded_;
  Algorithm inner_;
  int64_t filters_at_;
  int64_t filter_floats_;  // Of one folded filter.
  int64_t zeros_at_;
  int64_t inner_at_;
  std::vector<int64_t> places_;  // Of each weight of a filter, in the folded one.
};

}  // namespace

bool SplitsIntoPhases(const ConvolutionTask& task) {
  const auto& [rows, columns] = task.window;
  return !task.backward() && task.word_elements() == 1 && rows.stride * columns.stride > 1 &&
         rows.dilation * columns.dilation == 1;
}

ConvolutionTask WithoutStride(const ConvolutionTask& task) {
  const auto& [rows, columns] = task.window;
  ConvolutionTask folded = task;
  folded.window = {{CeilDiv(rows.size, rows.stride)}, {CeilDiv(columns.size, columns.stride)}};
  folded.x_step = task.x[1] * rows.stride * columns.stride;
  folded.x = {task.x[0], folded.x_step, task.y[2] + folded.window.rows.size - 1,
              task.y[3] + folded.window.columns.size - 1};
  return folded;
}

Algorithm PhaseConvolution(const ConvolutionTask& task, Algorithm inner) {
  std::string name = inner.name;
  return AlgorithmOf(Phases(task, std::move(inner)), std::move(name));
}

}  // namespace doppio::tuned
