#pragma once

#include <set>
#include <span>

#include "runtime/job.h"

// Changes that one rank makes to the weights or the gradients, which all ranks must come to share.
namespace doppio {

// Overwrites a parameter on this rank. Writing the values that it has is no edit.
void EditParameter(Job& job, int index, std::span<const float> values);

// Gives all ranks the values that any rank has in `space` for the parameters that it has `edited`.
// It is a collective, and throws Error on all ranks if two have given one parameter unlike values.
void ShareEdits(Job& job, Space space, const std::set<int>& edited);
// Does so for the edits of EditParameter since the last call.
void ShareWeightEdits(Job& job);

}  // namespace doppio
