#pragma once

#include <cstdint>
#include <string>

#include "graph/op.h"

// Mixup and CutMix, which blend each sample with the one before it in the batch.
namespace doppio::ops {

// (x, labels) -> y, soft targets, draws. The draws are a MixDraw of device/mix.h for each sample.
struct Mix {
  static const OpType kType;
  static constexpr int64_t kDrawFloats = 5;
  int64_t classes = 0;
  float mixup_alpha = 0;  // 0 turns a method off.
  float cutmix_alpha = 0;
  float probability = 1;
  std::string stream;
};

// (dy, draws) -> dx
struct MixGrad {
  static const OpType kType;
};

}  // namespace doppio::ops
