#pragma once

#include "base/random.h"
#include "data/images/adjust.h"

namespace caffe {
class TransformationParameter;
}

namespace doppio {

// Whether `transform` has random_rotation_param, trivial_augment or color_jitter_param.
bool Distorts(const caffe::TransformationParameter& transform);

// Draws those three and applies them, in that order. A mask gets no colour jitter. `random` is the
// sample's own stream. Requires: settings that a data layer accepts.
void Distort(const caffe::TransformationParameter& transform, RandomStream random, bool is_mask,
             const Planes& image);

}  // namespace doppio
