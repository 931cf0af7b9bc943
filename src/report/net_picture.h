#pragma once

#include <string>
#include <vector>

#include "report/run_record.h"

namespace doppio {

// Returns an <svg> of the net from top to bottom, or a sentence if it is too large to draw. A layer
// that works in place shares the box of the one before it.
std::string NetPicture(const std::vector<DrawnLayer>& layers);

}  // namespace doppio
