#pragma once

#include "export/deploy_net.h"

namespace doppio {

// Merges each BatchNorm, and a Scale that follows it, into the convolution or InnerProduct before
// it. Where there is none, or others need its result as it is, one Scale layer is left.
// Returns how many BatchNorm layers there were. Requires: the net has its weights.
int FoldBatchNorm(DeployNet& deploy);

}  // namespace doppio
