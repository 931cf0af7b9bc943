#pragma once

#include <string_view>

#include "cli/arguments.h"
#include "comm/team.h"

// Checks a command against its verb, and runs it.
namespace doppio {

bool HasVerb(const Arguments& arguments, std::string_view verb);

// Checks the verb, and the flags against it. Throws Error.
void CheckCommand(const Arguments& arguments);

// Runs a checked command on this rank, if all ranks were given the same, and returns the status
// to exit with. Throws Error or PeerFailure.
int RunVerb(const Arguments& arguments, Team& team, int threads);

// RunsAlone tells whether the verb joins no job, and RunAlone runs such a verb. RunAlone throws
// Error.
bool RunsAlone(const Arguments& arguments);
void RunAlone(const Arguments& arguments);

// Runs `caffe launch`, and returns its exit status. Throws Error.
int RunLaunch(const Arguments& arguments);

}  // namespace doppio
