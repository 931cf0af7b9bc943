#pragma once

#include <functional>
#include <vector>

#include "device/cpu/kernel.h"

// A library's sums depend on its threads. So in a reproducible job its kernels are made for one
// thread and a fixed piece of the work each, and our threads share the pieces out.
namespace doppio::tuned {

struct Piece {
  std::function<Kernel()> make;
  std::vector<int64_t> input_offsets;  // Where it starts in each of the first inputs, in floats.
  int64_t output_offset = 0;
};

// If `sum_floats` is not 0, each piece gives a term of a result of that size, and the terms are
// added in order.
Kernel KernelOfPieces(const KernelRequest& request, const std::vector<Piece>& pieces,
                      int64_t sum_floats = 0);

}  // namespace doppio::tuned
