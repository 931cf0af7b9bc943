#pragma once

#include <vector>

#include "format/io/input_file.h"
#include "format/weights/weights.h"

namespace doppio {

// Reads tensors that are named as in PyTorch's state_dict. NAME.weight and NAME.bias become the
// blobs of layer NAME. With NAME.running_mean they are a BatchNorm's gain and offset, which
// PlaceGains can hand to a Scale layer. Any other tensor of reals is the one blob of a layer that
// has its whole name. Requires: IsSafetensors(file.content). Throws Error.
std::vector<LayerWeights> ReadSafetensors(const InputFile& file);

// Returns the three blobs of a BatchNorm whose next batches will enter its averages as they do in
// PyTorch with a momentum of 1 - `fraction`.
std::vector<StoredBlob> RunningSums(StoredBlob mean, StoredBlob variance, float fraction);

}  // namespace doppio
