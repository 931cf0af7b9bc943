#include "graph/ops/scores.h"
#include "graph/ops/selection.h"
#include "layers/loss_settings.h"

namespace doppio {
namespace {

// Accuracy: the share of labels that are among the top_k scores; a second top gives it by class.
// Soft targets stand for their most likely class.
void BuildAccuracy(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::AccuracyParameter& p = layer.accuracy_param();
  b.ExpectBlobs(2, {1, 2});
  b.Positive("top_k", p.top_k());
  ops::Accuracy op{.axis = b.CanonicalAxis("axis", p.axis()), .top_k = p.top_k()};
  ValueId labels = b.bottom(1);
  if (HasSoftTargets(b, op.axis)) {
    labels = b.Emit(ops::TopK{op.axis}, {labels});
  } else {
    ExpectLabels(b, op.axis);
  }
  const int64_t classes = b.shape(b.bottom(0))[op.axis];
  if (op.top_k > classes) {
    throw b.ErrorAt("top_k", fmt::format("top_k is {} for {} classes", op.top_k, classes),
                    fmt::format("set it between 1 and {}", classes));
  }
  if (p.has_ignore_label()) op.ignore_label = p.ignore_label();
  op.by_class = layer.top_size() == 2;

  const std::vector<ValueId> tops = b.EmitMany(op, {b.bottom(0), labels});
  for (int i = 0; i < layer.top_size(); ++i) b.SetTop(i, tops[i]);
}
DOPPIO_REGISTER_LAYER_AS(Accuracy, kMetric, "accuracy_param");

}  // namespace
}  // namespace doppio
