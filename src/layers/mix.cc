#include "graph/ops/mix.h"

#include "layers/layer_builder.h"

namespace doppio {
namespace {

// Beyond these bounds the draws are all but constant, and lose their digits.
void CheckMixAlpha(const LayerBuilder& b, const char* field, float alpha) {
  if (alpha == 0 || (alpha >= 0.001F && alpha <= 1000)) return;
  throw b.ErrorAt(field, fmt::format("{} is {}", field, alpha),
                  "set it between 0.001 and 1000, or to 0 to turn that method off");
}

// Mix: mixup and CutMix. It turns samples and their labels into blends and soft targets.
void BuildMix(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::MixParameter& p = layer.mix_param();
  b.ExpectBlobs(2, 2);
  const int64_t classes = b.Positive("num_classes", p.num_classes());
  CheckMixAlpha(b, "mixup_alpha", p.mixup_alpha());
  CheckMixAlpha(b, "cutmix_alpha", p.cutmix_alpha());
  if (p.mixup_alpha() == 0 && p.cutmix_alpha() == 0) {
    throw b.ErrorAt("mix_param", "it has neither a mixup_alpha nor a cutmix_alpha",
                    "set one or both, e.g. mixup_alpha: 0.2 cutmix_alpha: 1");
  }
  if (const bool valid = p.probability() >= 0 && p.probability() <= 1; !valid) {
    throw b.ErrorAt("probability", fmt::format("probability is {}", p.probability()),
                    "set it between 0 and 1");
  }
  const Shape x = b.shape(b.bottom(0));
  // Not before the shape: a check of the syntax cannot know which phases a file serves.
  if (!b.training()) {
    throw b.ErrorAt("name", "it is in the TEST net, but mixing serves only training",
                    "add include { phase: TRAIN }, and name its tops like its bottoms");
  }
  if (x.rank() == 0) throw b.BadBottom(0, "which has no batch axis");
  if (p.cutmix_alpha() > 0 && x.rank() != 4) throw b.BadBottom(0, "but CutMix needs four axes");
  if (b.shape(b.bottom(1)).Count() != x[0]) {
    throw b.BadBottom(
        1, fmt::format("but {} label(s) are needed, since {}", x[0], b.DescribeBottom(0)));
  }
  if (x[0] == 1) b.Notice("mix_param", "with a batch_size of 1, a sample has no other to mix with");
  const std::vector<ValueId> mixed = b.EmitMany(
      ops::Mix{classes, p.mixup_alpha(), p.cutmix_alpha(), p.probability(), b.unique_name()},
      b.bottoms());
  b.SetTop(0, mixed[0]);
  b.SetTop(1, b.Detach(mixed[1]));
}
DOPPIO_REGISTER_LAYER(Mix, "mix_param");

}  // namespace
}  // namespace doppio
