#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/net.h"

// The functions in this file are for rank 0, and throw Error.
namespace doppio {

// Returns a name for each of `classes` classes. The names come from the file `given`, or else from
// the job's weights, or else from the file beside a store of the net. A class without a name gets
// its number.
std::vector<std::string> ClassNames(const Job& job, const caffe::NetParameter& net,
                                    const std::string& given, int64_t classes);

// Refuses to score the job's weights on a store whose labels stand for other classes.
void RequireClassesOfWeights(const Job& job, const Net& net);

}  // namespace doppio
