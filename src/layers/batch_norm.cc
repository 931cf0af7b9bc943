#include "layers/layer_builder.h"

namespace doppio {
namespace {

// BatchNorm: normalises each channel, and leaves gain and offset to a Scale layer. Its blobs are
// running sums of the means, of the unbiased variances and of their weights.
void BuildBatchNorm(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::BatchNormParameter& p = layer.batch_norm_param();
  b.ExpectBlobs(1, 1);
  const Shape shape = b.shape(b.bottom(0));
  if (shape.rank() == 0) throw b.BadBottom(0, "which has no batch axis");
  if (!(p.eps() >= 0)) throw b.ErrorAt("eps", "eps is negative", "use a small value like 1e-5");
  const Shape channels{shape.rank() == 1 ? 1 : shape[1]};
  const ValueId x = b.Reshape(
      b.bottom(0), shape.rank() == 4 ? shape : Shape{shape[0], channels[0], shape.CountFrom(2), 1});
  const std::vector<ValueId> sums = {b.Statistic(channels), b.Statistic(channels),
                                     b.Statistic({1})};

  const bool use_stored = p.has_use_global_stats() ? p.use_global_stats() : !b.training();
  const std::vector<TensorSpec> specs(2, {.shape = channels});
  const std::vector<ValueId> statistics = use_stored
                                              ? b.EmitMany(ops::StoredStatistics{}, sums, specs)
                                              : b.EmitMany(ops::BatchStatistics{}, {x}, specs);
  if (!use_stored) {
    const int64_t m = shape.Count() / channels[0];
    const float unbias = m > 1 ? static_cast<float>(m) / static_cast<float>(m - 1) : 1;
    b.AccumulateStatistic(0, statistics[0], 1, p.moving_average_fraction());
    b.AccumulateStatistic(1, statistics[1], unbias, p.moving_average_fraction());
    b.AccumulateStatistic(2, b.Constant({1}, {1}), 1, p.moving_average_fraction());
  }
  const ops::Normalize op{.epsilon = p.eps(), .batch_statistics = !use_stored};
  b.SetTop(0, b.Reshape(b.Emit(op, {x, statistics[0], statistics[1]}), shape));
}
DOPPIO_REGISTER_LAYER(BatchNorm, "batch_norm_param");

}  // namespace
}  // namespace doppio
