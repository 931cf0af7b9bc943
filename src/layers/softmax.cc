#include "layers/labels.h"

namespace doppio {
namespace {

// Softmax: turns the scores along one axis into probabilities.
void BuildSoftmax(const caffe::LayerParameter& layer, LayerBuilder& b) {
  b.ExpectBlobs(1, 1);
  b.NoticeEngine(layer.softmax_param());
  const ops::Softmax op{b.CanonicalAxis("axis", layer.softmax_param().axis())};
  b.SetTop(0, b.Emit(op, b.bottoms()));
}
DOPPIO_REGISTER_LAYER(Softmax, "softmax_param");

// None if it depends on the labels.
std::optional<int64_t> Divisor(const caffe::LossParameter& p, const Shape& scores, int axis) {
  using Loss = caffe::LossParameter;
  Loss::NormalizationMode mode = p.normalization();
  if (!p.has_normalization() && p.has_normalize() && !p.normalize()) mode = Loss::BATCH_SIZE;
  if (mode == Loss::VALID) return std::nullopt;
  if (mode == Loss::FULL) return scores.Count() / scores[axis];
  return mode == Loss::BATCH_SIZE ? scores.Count(0, axis) : 1;
}

// SoftmaxWithLoss: the negative log of each label's probability. A second top has the
// probabilities.
void BuildSoftmaxWithLoss(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::LossParameter& p = layer.loss_param();
  b.ExpectBlobs(2, {0, 2});
  b.NoticeEngine(layer.softmax_param());
  const Shape scores = b.shape(b.bottom(0));
  ops::SoftmaxLoss op{.axis = b.CanonicalAxis("axis", layer.softmax_param().axis())};
  ExpectLabels(b, op.axis);
  if (p.has_ignore_label()) op.ignore_label = p.ignore_label();
  op.divisor = Divisor(p, scores, op.axis);

  const std::vector<ValueId> outputs = b.EmitMany(op, b.bottoms(), {{}, {scores}});
  b.SetLoss(outputs[0]);
  if (layer.top_size() == 2) b.SetTop(1, outputs[1]);
}
DOPPIO_REGISTER_LAYER(SoftmaxWithLoss, "softmax_param", "loss_param");

}  // namespace
}  // namespace doppio
