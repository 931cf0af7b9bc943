#include "data/images/distort.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "caffe.pb.h"

namespace doppio {
namespace {

// Like torchvision's ColorJitter, it makes its four changes in a random order.
void JitterColors(const caffe::ColorJitterParameter& p, RandomStream random, const Planes& image) {
  struct Change {
    void (*adjust)(const Planes&, float);
    float range;
    float amount;
  };
  const auto factor = [&](float range, int draw) {
    return std::lerp(std::max(1 - range, 0.0F), 1 + range, random.Uniform(draw));
  };
  auto changes = std::to_array<Change>({
      {AdjustBrightness, p.brightness(), factor(p.brightness(), 0)},
      {AdjustContrast, p.contrast(), factor(p.contrast(), 1)},
      {AdjustSaturation, p.saturation(), factor(p.saturation(), 2)},
      {AdjustHue, p.hue(), std::lerp(-p.hue(), p.hue(), random.Uniform(3))},
  });
  const RandomStream order = random.Fork("order");
  for (size_t i = 1; i < changes.size(); ++i) std::swap(changes[i], changes[order.Below(i, i + 1)]);
  for (const auto& [adjust, range, amount] : changes) {
    if (range > 0) adjust(image, amount);
  }
}

// One of 14 operations at one of 31 strengths, with the wide ranges of Müller and Hutter,
// "TrivialAugment: Tuning-free Yet State-of-the-Art Data Augmentation", 2021.
void TrivialAugment(RandomStream random, const Planes& image) {
  enum Operation {
    kShearX,
    kShearY,
    kTranslateX,
    kTranslateY,
    kRotate,
    kBrightness,
    kSaturation,
    kContrast,
    kSharpness,
    kPosterize,
    kSolarize,
    kAutocontrast,
    kEqualize,
    kIdentity,
    kOperations
  };
  constexpr int kStrongest = 30;
  const auto strength = static_cast<double>(random.Below(1, kStrongest + 1));
  const auto up_to = [&](double most) { return most * strength / kStrongest; };
  const double sign = random.Below(2, 2) == 0 ? 1 : -1;
  const auto factor = static_cast<float>(1 + sign * up_to(0.99));
  switch (random.Below(0, kOperations)) {
    case kShearX:
      Warp(image, {.xy = sign * up_to(0.99)});
      break;
    case kShearY:
      Warp(image, {.yx = sign * up_to(0.99)});
      break;
    case kTranslateX:
      Warp(image, {.x0 = sign * std::floor(up_to(32))});
      break;
    case kTranslateY:
      Warp(image, {.y0 = sign * std::floor(up_to(32))});
      break;
    case kRotate:
      Rotate(image, sign * up_to(135));
      break;
    case kBrightness:
      AdjustBrightness(image, factor);
      break;
    case kSaturation:
      AdjustSaturation(image, factor);
      break;
    case kContrast:
      AdjustContrast(image, factor);
      break;
    case kSharpness:
      AdjustSharpness(image, factor);
      break;
    case kPosterize:
      Posterize(image, 8 - static_cast<int>(std::lround(up_to(6))));
      break;
    case kSolarize:
      Solarize(image, 255 - up_to(255));
      break;
    case kAutocontrast:
      Autocontrast(image);
      break;
    case kEqualize:
      Equalize(image);
      break;
    default:
      break;
  }
}

}  // namespace

bool Distorts(const caffe::TransformationParameter& transform) {
  return transform.has_random_rotation_param() || transform.trivial_augment() ||
         transform.has_color_jitter_param();
}

void Distort(const caffe::TransformationParameter& transform, RandomStream random, bool is_mask,
             const Planes& image) {
  if (const float most = transform.random_rotation_param().degrees(); most > 0) {
    Rotate(image, std::lerp(-most, most, random.Fork("rotation").Uniform(0)));
  }
  if (transform.trivial_augment()) TrivialAugment(random.Fork("trivial"), image);
  if (transform.has_color_jitter_param() && !is_mask) {
    JitterColors(transform.color_jitter_param(), random.Fork("jitter"), image);
  }
}

}  // namespace doppio
