#pragma once

#include "runtime/net.h"

namespace doppio {

// Whether the layer's block has a field weight_filler, and the file leaves it out. A zero filler
// that the file writes is deliberate, and gains and biases have no such field.
bool LacksWeightFiller(const caffe::LayerParameter& layer);

// Warns of the layers whose weights are all zero because the net gives them no weight_filler.
// `initialized` says that the parameters are on the device, with whatever files gave them.
void WarnOfZeroWeights(const Job& job, const Net& net, bool initialized);

}  // namespace doppio
