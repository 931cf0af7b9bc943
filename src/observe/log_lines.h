#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/evaluation.h"
#include "runtime/net.h"

// The log lines that more than one command writes. People's scripts parse them.
namespace doppio {

// Formats an output as in "loss = 1.5 (* 1 = 1.5 loss)".
std::string Describe(const Output& output);

// Logs "    Train net output #0: ..." for each element. `phase` is "Train" or "Test".
void LogOutputs(std::string_view phase, const Scores& scores);

// Warns, once for the job, of the nets' settings that have no effect.
void LogNotices(const Job& job, const std::vector<const Net*>& nets);

// Logs how many records of each source a test of that many batches reads, in a job of `ranks`
// ranks. `setting` names what gave the number. Requires: no step has begun.
void LogCoverage(const Job& job, Net& net, int64_t batches, int ranks, std::string_view setting);

// Logs the net's size and memory, and with --v=1 the whole Plans too.
void LogPlans(const Net& net, const std::vector<const Plan*>& plans);

}  // namespace doppio
