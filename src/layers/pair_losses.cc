// The losses that compare two blobs element by element.

#include "graph/ops/broadcast.h"
#include "graph/ops/elementwise.h"
#include "graph/ops/scores.h"
#include "layers/loss_settings.h"

namespace doppio {
namespace {

using Kind = ops::ScoreLoss::Kind;

ValueId Difference(LayerBuilder& b) {
  return b.Emit(ops::Sum{{1, -1}}, {b.bottom(0), b.Reshape(b.bottom(1), b.shape(b.bottom(0)))});
}

// EuclideanLoss: the squared distance between its bottoms, over twice the batch size.
void BuildEuclideanLoss(const caffe::LayerParameter& /*layer*/, LayerBuilder& b) {
  b.ExpectBlobs(2, {0, 1});
  const ops::SumOfSquares op{.factor = 0.5F / static_cast<float>(ExpectMatchingBottoms(b))};
  b.SetLoss(b.Emit(op, {Difference(b)}));
}
DOPPIO_REGISTER_LAYER_AS(EuclideanLoss, kLoss);

// ContrastiveLoss: draws together the pairs of samples that the third bottom marks as similar, and
// drives the others a margin apart.
void BuildContrastiveLoss(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::ContrastiveLossParameter& p = layer.contrastive_loss_param();
  b.ExpectBlobs(3, {0, 1});
  const int64_t pairs = ExpectMatchingBottoms(b);
  if (b.shape(b.bottom(2)).Count() != pairs) {
    throw b.BadBottom(2, fmt::format("but each of the {} pair(s) needs one label", pairs));
  }
  const ValueId difference =
      b.Reshape(Difference(b), {pairs, b.shape(b.bottom(0)).Count() / pairs});
  const ValueId squares = b.Emit(ops::SumAround{0, 1}, {difference, difference}, {pairs, 1});
  SetScoreLoss(b,
               {.kind = p.legacy_version() ? Kind::kLegacyContrastive : Kind::kContrastive,
                .divisor = 2 * pairs,
                .setting = p.margin()},
               {squares, b.bottom(2)});
}
DOPPIO_REGISTER_LAYER_AS(ContrastiveLoss, kLoss | kComparesOutputs, "contrastive_loss_param");

// SigmoidCrossEntropyLoss: each element is the logit of a target between 0 and 1.
void BuildSigmoidCrossEntropyLoss(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::LossParameter& p = layer.loss_param();
  b.ExpectBlobs(2, {0, 1});
  RefuseLabelSmoothing(p, b);
  const int64_t count = b.shape(b.bottom(0)).Count();
  SetScoreLoss(b,
               {.kind = Kind::kSigmoidCrossEntropy,
                .ignore_label = IgnoredLabelOf(p),
                .divisor = DivisorOf(p, b, caffe::LossParameter::BATCH_SIZE,
                                     ExpectMatchingBottoms(b), count)},
               {b.Reshape(b.bottom(0), {count, 1}), b.bottom(1)});
}
DOPPIO_REGISTER_LAYER_AS(SigmoidCrossEntropyLoss, kLoss, "loss_param");

}  // namespace
}  // namespace doppio
