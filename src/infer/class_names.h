#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/net.h"

// All of these are for rank 0, and throw Error.
namespace doppio {

// A name for each of `classes`: from the file `given`, else those that the job's weights were
// trained on, else those beside a store of the net. A class without one is named by its number.
std::vector<std::string> ClassNames(const Job& job, const caffe::NetParameter& net,
                                    const std::string& given, int64_t classes);

// Refuses to score the job's weights on a store whose labels stand for other classes.
void RequireClassesOfWeights(const Job& job, const Net& net);

}  // namespace doppio
