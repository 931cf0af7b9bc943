#pragma once

#include <string>
#include <string_view>

#include "cli/arguments.h"
#include "comm/team.h"

// The verbs of the `caffe` program, and which flags each takes.
namespace doppio {

std::string Usage();

bool HasVerb(const Arguments& arguments, std::string_view verb);

// Checks the verb, and the flags against it. Throws Error.
void CheckCommand(const Arguments& arguments);

// Runs a checked command on this rank, if all ranks were given the same. Throws Error or
// PeerFailure.
void RunVerb(const Arguments& arguments, Team& team, int threads);

// Runs `caffe launch`, and returns its exit status. Throws Error.
int RunLaunch(const Arguments& arguments);

}  // namespace doppio
