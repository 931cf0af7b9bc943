#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "train/evaluation.h"
#include "train/net.h"

// The log lines that more than one command writes. People's scripts parse them.
namespace doppio {

// "loss = 1.5 (* 1 = 1.5 loss)"
std::string Describe(const Output& output);

// "    Train net output #0: ..." for each element; `phase` is "Train" or "Test".
void LogOutputs(std::string_view phase, const Scores& scores);

// Warns, once for the job, of the nets' settings that have no effect.
void LogNotices(const Job& job, const std::vector<const Net*>& nets);

// Warns of each of `stages` that no rule of the whole `net` mentions.
void WarnOfUnknownStages(const Job& job, const caffe::NetParameter& net,
                         const std::vector<std::string>& stages);

// Warns that nothing fills the net's Input layers, if it has any.
void WarnOfUnfedInputs(const Job& job, const Net& net, const Plan& plan);

// The net's size and memory; the whole Plan too with --v=1.
void LogPlan(const Net& net, const Plan& plan);

}  // namespace doppio
