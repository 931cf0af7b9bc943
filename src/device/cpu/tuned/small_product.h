#pragma once

#include <optional>

#include "device/cpu/kernel.h"
#include "graph/ops/matmul.h"

namespace doppio::tuned {

// A kernel on one thread, for a product that takes less time than a call of oneDNN. Returns nothing
// for any larger one.
std::optional<Kernel> SmallProduct(const ops::MatMul& op, const KernelRequest& request);

// A kernel for one sample of an InnerProduct, which reads the weights once and in order. Returns
// nothing for any other product.
std::optional<Kernel> ProductOfOneRow(const ops::MatMul& op, const KernelRequest& request);

}  // namespace doppio::tuned
