#pragma once

#include <span>

#include "runtime/job.h"

namespace doppio {

class Net;

// Completes the weights of a convolution whose filler is "identity" or "whitening", as in Keller
// Jordan, "94% on CIFAR-10 in 3.29 Seconds on a Single GPU", 2024. These depend on the layer's
// groups or on its data, so the Filler only makes the random values that they replace.
// It leaves the weights of any other layer alone. It runs no collective, and moves no position in
// the data. Requires: the job's parameters are allocated. Throws Error.
void CompleteFilters(const Job& job, const Net& net, int layer, std::span<float> weights);

}  // namespace doppio
