#pragma once

#include "base/problems.h"
#include "graph/graph.h"
#include "runtime/feed/data_survey.h"

namespace doppio {

// Adds a problem for each node that would meet a surveyed label outside its classes, or that uses
// labels which the records lack. Labels that other layers compute are left to the check while the
// net runs.
void CheckLabels(const Graph& graph, const DataSurvey& survey, Problems& problems);

}  // namespace doppio
