#pragma once

#include <string>

#include "cli/arguments.h"
#include "comm/team.h"

// The verbs of the `caffe` program, and which flags each takes.
namespace doppio {

std::string Usage();

// Checks the flags against the verb, and runs it on this rank. Throws Error or PeerFailure.
void RunVerb(const Arguments& arguments, Team& team, int threads);

}  // namespace doppio
