#pragma once

#include <optional>

#include "device/cpu/kernel.h"
#include "graph/ops/matmul.h"

namespace doppio::tuned {

// A kernel on one thread, for a product that takes less time than a call of oneDNN. Returns nothing
// for any larger one.
std::optional<Kernel> SmallProduct(const ops::MatMul& op, const KernelRequest& request);

}  // namespace doppio::tuned
