#pragma once

#include <string>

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

// Ends the report of a job that has failed. The reason goes to stdout too, since a launcher keeps
// no order between two streams.
void PrintFault(const std::string& reason);

}  // namespace doppio
