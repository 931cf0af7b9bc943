#pragma once

#include <string>

#include "report/run_record.h"

namespace doppio {

// Returns a <figure> with the confusion matrix, or for many classes its greatest errors, and
// another with the pictures of the mistakes if there are any.
std::string ClassFigures(const Classification& test);

}  // namespace doppio
