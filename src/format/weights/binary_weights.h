#pragma once

#include "format/io/input_file.h"
#include "format/weights/weights.h"

namespace doppio {

// The binaryproto half of ReadWeights, for layers in the V0, V1 and current forms. It reads names
// and blobs alone, since the forks give the numbers of other fields meanings of their own.
// Throws Error.
WeightsFile ReadBinaryWeights(const InputFile& file);

}  // namespace doppio
