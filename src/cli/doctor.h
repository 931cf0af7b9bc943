#pragma once

#include "comm/reduce_options.h"

// `caffe doctor`. Its report goes to stdout.
namespace doppio {

class Device;
class Team;

struct DoctorRequest {
  ReduceOptions reduce;
  int megabytes = 1;
  int slow_ratio = 0;
};

// Lists the ranks, measures the links between hosts, and times and checks an all-reduce. Throws
// Error for a fault. Requires: the team was joined with all_pairs.
void Examine(Team& team, const Device& device, const DoctorRequest& request);

// The report's last line. Examine prints it only if all is well.
void PrintHealth(bool healthy);

}  // namespace doppio
