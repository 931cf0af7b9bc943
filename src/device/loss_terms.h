#pragma once

#include <cfloat>

#include "device/activations.h"
#include "device/operands.h"
#include "graph/ops/scores.h"

namespace doppio {

// The arithmetic of ScoreLoss and of its gradient, for every device.
class LossTerms {
 public:
  struct Term {
    float value = 0;
    float slope = 0;  // With respect to the element of x.
  };

  LossTerms(const ops::ScoreLoss& op, int64_t classes, const OperandAddresses& m)
      : kind_(op.kind),
        setting_(op.setting),
        classes_(classes),
        x_(m.in(ops::ScoreLoss::kX)),
        probabilities_(m.in(ops::ScoreLoss::kProbabilities)),
        matrix_(m.in(ops::ScoreLoss::kMatrix)),
        row_sums_(m.in(ops::ScoreLoss::kRowSums)) {}

  // Element i of x is the score of class c. Requires: a label that is a class is in range.
  template <typename = void>
  constexpr Term At(int64_t i, int64_t c, float label) const {
    const float x = x_[i];
    switch (kind_) {
      case Kind::kHinge:
      case Kind::kSquaredHinge:
        return Hinge(x, Is(c, label) ? -1.0F : 1.0F);
      case Kind::kMultinomial: {
        const float floored = x < kLogFloor ? kLogFloor : x;
        return Is(c, label) ? Term{-std::log(floored), -1 / floored} : Term{};
      }
      case Kind::kInfogain: {
        const auto row = static_cast<int64_t>(label);
        return CrossEntropy(i, matrix_[row * classes_ + c], row_sums_[row], kLogFloor);
      }
      case Kind::kSmoothedSoftmax: {
        const float share = setting_ / static_cast<float>(classes_);
        return CrossEntropy(i, Is(c, label) ? 1 - setting_ + share : share, 1, FLT_MIN);
      }
      case Kind::kSoftTargets: {
        const float share = setting_ / static_cast<float>(classes_);
        return CrossEntropy(i, (1 - setting_) * matrix_[i] + share,
                            (1 - setting_) * label + setting_, FLT_MIN);
      }
      case Kind::kSigmoidCrossEntropy:
        // Of the two equal forms, the one without a difference of large numbers.
        return {x > 0 ? Softplus(-x) + x * (1 - label) : Softplus(x) - x * label,
                Sigmoid(x) - label};
      case Kind::kContrastive:
      case Kind::kLegacyContrastive:
        break;
    }
    return label <= -1 || label >= 1 ? Term{x, 1} : Repulsion(x);
  }

 private:
  using Kind = ops::ScoreLoss::Kind;
  static constexpr float kLogFloor = 1e-20F;

  static constexpr bool Is(int64_t c, float label) { return c == static_cast<int64_t>(label); }

  constexpr Term Hinge(float x, float sign) const {
    const float excess = 1 + sign * x;
    if (excess <= 0) return {};
    return kind_ == Kind::kHinge ? Term{excess, sign} : Term{excess * excess, 2 * excess * sign};
  }

  template <typename = void>
  constexpr Term CrossEntropy(int64_t i, float target, float all_targets, float floor) const {
    const float p = probabilities_[i];
    return {-target * std::log(p < floor ? floor : p), p * all_targets - target};
  }

  template <typename = void>
  constexpr Term Repulsion(float squared_distance) const {
    const bool legacy = kind_ == Kind::kLegacyContrastive;
    const float distance = legacy ? squared_distance : std::sqrt(squared_distance);
    const float gap = setting_ - distance;
    if (gap <= 0) return {};
    return legacy ? Term{gap, -1} : Term{gap * gap, -gap / (distance + 1e-4F)};  // Caffe's guard.
  }

  Kind kind_;
  float setting_;
  int64_t classes_;
  const float* x_;
  const float* probabilities_;
  const float* matrix_;
  const float* row_sums_;
};

}  // namespace doppio
