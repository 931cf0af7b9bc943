#pragma once

#include "train/net.h"

namespace doppio {

// Warns of the layers whose weights are all zero because the net gives them no weight_filler.
// `initialized` says that the parameters are on the device, with whatever files gave them.
void WarnOfZeroWeights(const Job& job, const Net& net, bool initialized);

}  // namespace doppio
