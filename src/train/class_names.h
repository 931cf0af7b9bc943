#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "caffe.pb.h"

namespace doppio {

// A name for each of `classes`: from the file `given`, else from the one that convert_imageset left
// beside a store of the net. A class without one is named by its number. Throws Error.
std::vector<std::string> ClassNames(const caffe::NetParameter& net, const std::string& given,
                                    int64_t classes);

}  // namespace doppio
