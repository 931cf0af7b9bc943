#pragma once

#include <cstdint>
#include <vector>

#include "device/operands.h"
#include "graph/ops/selection.h"

namespace doppio {

// One of the nested loops that walk a Permute's output in the order of its memory.
struct PermuteLoop {
  int64_t extent = 1;
  int64_t stride = 1;  // How far each turn moves in the input, in elements.
};

// Returns as few loops as can be, but at least one, the innermost first.
std::vector<PermuteLoop> PermuteLoops(const ops::Permute& op, const OperandSpecs& specs);

}  // namespace doppio
