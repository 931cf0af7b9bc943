#pragma once

#include <cstdint>
#include <string_view>

#include "base/random.h"

// The rules that every device's kernels must apply alike. They are constexpr, so that nvcc can
// compile them for the GPU too.
namespace doppio {

// Turns the name of an op's random numbers into a label, which a kernel forks the job's seed with.
constexpr uint64_t StreamLabel(std::string_view kind, std::string_view name) {
  return RandomStream(0).Fork(kind).Fork(name).Bits(0);
}

struct Crop {
  int64_t top = 0;
  int64_t left = 0;
  bool mirror = false;
};

// `sample` gives one sample's random numbers. The slacks are by how much its image exceeds the
// crop.
constexpr Crop DrawCrop(RandomStream sample, bool random, bool may_mirror, int64_t height_slack,
                        int64_t width_slack) {
  return {random ? static_cast<int64_t>(sample.Below(0, height_slack + 1)) : height_slack / 2,
          random ? static_cast<int64_t>(sample.Below(1, width_slack + 1)) : width_slack / 2,
          may_mirror && sample.Below(2, 2) == 1};
}

// Reads labels as Caffe does, by dropping any fraction.
struct LabelRule {
  int64_t classes = 0;
  bool has_ignored = false;
  int ignored = 0;
  bool are_targets = false;  // Any value will do, since they are not classes.
  bool are_totals = false;   // Each is the sum of some probabilities.

  constexpr bool Ignores(float label) const {
    return has_ignored && label > -0x1p31F && label < 0x1p31F && static_cast<int>(label) == ignored;
  }
  constexpr bool Admits(float label) const {
    if (are_totals) return label >= 0.99F && label <= 1.01F;
    return are_targets || (label > -1 && label < static_cast<float>(classes));
  }
};

// As in Caffe 1.0, a tie goes to the higher class.
constexpr bool Outranks(float score, int64_t candidate, float label_score, int64_t label) {
  return score > label_score || (score == label_score && candidate > label);
}

// What the gradients are multiplied by, given the norm of their sum.
constexpr float GradientScale(float clip_norm, float norm, int64_t shards) {
  return (clip_norm >= 0 && norm > clip_norm ? clip_norm / norm : 1) / static_cast<float>(shards);
}

constexpr float PowerOf(float base, int64_t exponent) {
  double power = 1;
  for (double square = base; exponent > 0; exponent /= 2, square *= square) {
    if (exponent % 2 == 1) power *= square;
  }
  return static_cast<float>(power);
}

}  // namespace doppio
