// Test-time augmentation: one layer makes several views of each image, and another averages their
// scores.

#include <cmath>
#include <cstdlib>
#include <numeric>

#include "graph/ops/broadcast.h"
#include "graph/ops/movement.h"
#include "layers/resampling.h"

namespace doppio {
namespace {

using ViewShift = caffe::ViewsParameter::Shift;

constexpr int kMostViewShifts = 64;

std::vector<ViewShift> ReadViewShifts(const caffe::ViewsParameter& p, const LayerBuilder& b) {
  if (!p.mirror() && p.shift().empty()) {
    throw b.ErrorAt("views_param", "it has neither mirror nor a shift",
                    "set one or both, e.g. views_param { mirror: true }");
  }
  if (p.shift_size() > kMostViewShifts) {
    throw b.ErrorAt("shift", fmt::format("it has {} shifts", p.shift_size()),
                    fmt::format("keep {} at most", kMostViewShifts));
  }
  for (int i = 0; i < p.shift_size(); ++i) {
    if (const float weight = p.shift(i).weight(); !std::isnormal(weight) || weight < 0) {
      throw b.OriginAt("shift", i)
          .Fault(fmt::format("a shift's weight is {}", weight), "set it above 0");
    }
  }
  if (p.shift().empty()) return std::vector<ViewShift>(1);
  return {p.shift().begin(), p.shift().end()};
}

ValueId ViewOfImages(LayerBuilder& b, const ViewShift& shift, bool mirrored) {
  const Shape x = ShapeOfImages(b, 0);
  if (std::abs(int64_t{shift.y()}) >= x[2] || std::abs(int64_t{shift.x()}) >= x[3]) {
    throw b.BadBottom(
        0, fmt::format("which is too small for a shift of x: {} y: {}", shift.x(), shift.y()));
  }
  if (shift.x() == 0 && shift.y() == 0 && !mirrored) return b.bottom(0);
  return EmitResample(b, {ops::Resample::Kind::kReflect,
                          {x[2], x[2], shift.y()},
                          {.from = x[3], .to = x[3], .offset = shift.x(), .reversed = mirrored}});
}

// Views: the batch in each view, one after the other, and the views' weights, which add up to 1.
// In training there is one view: the images as they are.
void BuildViews(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::ViewsParameter& p = layer.views_param();
  b.ExpectBlobs(1, 2);
  std::vector<ViewShift> shifts = ReadViewShifts(p, b);
  if (b.training()) shifts.assign(1, {});
  const int sides = p.mirror() && !b.training() ? 2 : 1;
  double total = 0;
  for (const ViewShift& shift : shifts) total += sides * double{shift.weight()};
  std::vector<ValueId> views;
  std::vector<float> weights;
  for (const ViewShift& shift : shifts) {
    for (int side = 0; side < sides; ++side) {
      views.push_back(ViewOfImages(b, shift, /*mirrored=*/side == 1));
      weights.push_back(static_cast<float>(shift.weight() / total));
    }
  }
  const ops::Concat join{0, std::vector(views.size(), b.shape(b.bottom(0))[0])};
  b.SetTop(0, views.size() == 1 ? views[0] : b.Emit(join, views));
  b.SetTop(1, b.Constant({std::ssize(weights)}, weights));
}
DOPPIO_REGISTER_LAYER(Views, "views_param");

// MergeViews: each image's weighted sum of scores over its views.
void BuildMergeViews(const caffe::LayerParameter& /*layer*/, LayerBuilder& b) {
  b.ExpectBlobs(2, 1);
  const Shape scores = b.shape(b.bottom(0));
  const Shape weights = b.shape(b.bottom(1));
  if (scores.rank() < 2 || scores.CountFrom(2) != 1) {
    throw b.BadBottom(0,
                      "but it needs one vector of scores for each view; maps of different views "
                      "do not line up");
  }
  if (weights.rank() != 1 || scores[0] % weights[0] != 0) {
    throw b.BadBottom(1, fmt::format("but it needs one weight for each view, as in the second top "
                                     "of Views, and {}",
                                     b.DescribeBottom(0)));
  }
  const ValueId by_view = b.Reshape(b.bottom(0), {weights[0], scores.Count() / weights[0]});
  const ValueId weighted = b.Emit(ops::Affine{0, 1}, {by_view, b.bottom(1)});
  b.SetTop(0, b.Reshape(b.Emit(ops::SumAround{1, 1}, {weighted}),
                        scores.With(0, scores[0] / weights[0])));
}
DOPPIO_REGISTER_LAYER(MergeViews);

}  // namespace
}  // namespace doppio
