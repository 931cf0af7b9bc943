#pragma once

#include <string>
#include <vector>

#include "comm/team.h"

// What each verb does on a rank, from the flags. All throw Error or PeerFailure.
namespace doppio {

// What a verb runs on.
struct VerbCall {
  Team& team;
  int threads;
  std::vector<std::string> operands;
  int& status;  // The process's exit status if the verb returns. It starts as 0.
};

void RunTrain(const VerbCall& call);
void RunTest(const VerbCall& call);
void RunTime(const VerbCall& call);
void RunPredict(const VerbCall& call);
void RunExport(const VerbCall& call);
void RunInit(const VerbCall& call);
void RunCheck(const VerbCall& call);
void RunDeviceQuery(const VerbCall& call);
void RunDoctor(const VerbCall& call);

}  // namespace doppio
