#pragma once

#include <string>
#include <vector>

namespace doppio {

// `caffe plot`: each source is a log, a report's folder or its metrics.csv. Throws Error.
void Plot(const std::vector<std::string>& sources);

}  // namespace doppio
