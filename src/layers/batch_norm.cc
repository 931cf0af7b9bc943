#include "format/prototxt/fork_batch_norm.h"
#include "graph/ops/broadcast.h"
#include "graph/ops/movement.h"
#include "graph/ops/normalization.h"
#include "layers/fillers.h"

namespace doppio {
namespace {

ValueId NormalizeByStored(const caffe::BatchNormParameter& p, LayerBuilder& b, ValueId x,
                          const std::vector<ValueId>& sums) {
  const std::vector<ValueId> statistics = b.EmitMany(ops::StoredStatistics{}, sums);
  return b.Emit(ops::Normalize{.epsilon = p.eps(), .batch_statistics = false},
                {x, statistics[0], statistics[1]});
}

// Normalises x by its own statistics, and adds those to the running sums.
ValueId NormalizeByOwn(const caffe::BatchNormParameter& p, LayerBuilder& b, ValueId x) {
  const Shape shape = b.shape(x);
  const std::vector<ValueId> statistics = b.EmitMany(ops::BatchStatistics{}, {x});
  const int64_t m = shape.Count() / shape[1];
  const float unbias = m > 1 ? static_cast<float>(m) / static_cast<float>(m - 1) : 1;
  b.AccumulateStatistic(0, statistics[0], 1, p.moving_average_fraction());
  b.AccumulateStatistic(1, statistics[1], unbias, p.moving_average_fraction());
  b.AccumulateStatistic(2, b.Constant({1}, {1}), 1, p.moving_average_fraction());
  return b.Emit(ops::Normalize{.epsilon = p.eps()}, {x, statistics[0], statistics[1]});
}

// As in Intel Caffe, each group of samples counts as a batch, also in the running sums.
ValueId NormalizeByGroups(const caffe::BatchNormParameter& p, LayerBuilder& b, ValueId x) {
  const Shape shape = b.shape(x);
  const int64_t samples = StatisticsGroupSize(p);
  if (samples == 0 || samples == shape[0]) return NormalizeByOwn(p, b, x);
  if (shape[0] % samples != 0) {
    throw b.ErrorAt(
        "bottom",
        fmt::format("the net's bn_stats_batch_size is {}, but {}", samples, b.DescribeBottom(0)),
        "make the batch size, which is per rank, a multiple of it");
  }
  const std::vector<int64_t> sizes(shape[0] / samples, samples);
  std::vector<ValueId> groups = b.EmitMany(ops::Slice{0, sizes}, {x});
  for (ValueId& group : groups) group = NormalizeByOwn(p, b, group);
  return b.Emit(ops::Concat{0, sizes}, groups);
}

LayerBlob DeclareGain(const caffe::BatchNormParameter& p, LayerBuilder& b) {
  if (p.has_filler() && p.has_scale_filler()) {
    throw b.ErrorAt("filler", "it has both Intel's filler and NVIDIA's scale_filler", "keep one");
  }
  if (p.has_filler()) return {b, "filler", p.filler()};
  return p.has_scale_filler() ? LayerBlob(b, "scale_filler", p.scale_filler()) : LayerBlob(b, 1);
}

// BatchNorm: normalises each channel. Its blobs are running sums of the means, of the unbiased
// variances and of their weights. In the forks a gain and an offset may follow them.
void BuildBatchNorm(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::BatchNormParameter& p = layer.batch_norm_param();
  b.ExpectBlobs(1, 1);
  if (!(p.eps() >= 0)) throw b.ErrorAt("eps", "eps is negative", "use a small value like 1e-5");
  b.DeclareBlobs(3, /*learnable=*/false);
  const LayerBlob gain = OwnsGain(p) ? DeclareGain(p, b) : LayerBlob();
  const LayerBlob offset = OwnsGain(p) ? LayerBlob::Bias(b, p) : LayerBlob();
  const Shape shape = b.shape(b.bottom(0));
  if (shape.rank() == 0) throw b.BadBottom(0, "which has no batch axis");
  const Shape channels{shape.rank() == 1 ? 1 : shape[1]};
  const ValueId x = b.Reshape(
      b.bottom(0), shape.rank() == 4 ? shape : Shape{shape[0], channels[0], shape.CountFrom(2), 1});
  const std::vector<ValueId> sums = {b.Statistic(channels), b.Statistic(channels),
                                     b.Statistic({1})};

  const bool use_stored = p.has_use_global_stats() ? p.use_global_stats() : !b.training();
  ValueId y = use_stored ? NormalizeByStored(p, b, x, sums) : NormalizeByGroups(p, b, x);
  if (OwnsGain(p)) y = b.Emit(ops::Affine{}, {y, gain.Bind(b, channels), offset.Bind(b, channels)});
  b.SetTop(0, b.Reshape(y, shape));
}
DOPPIO_REGISTER_LAYER_AS(BatchNorm, kHasGain, "batch_norm_param");

}  // namespace
}  // namespace doppio
