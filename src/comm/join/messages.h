#pragma once

#include "comm/control.h"
#include "comm/join/job_layout.h"
#include "comm/reduce/placement.h"
#include "comm/transport/interfaces.h"

// Converts what ranks plan a job with to the messages that carry it, and back.
namespace doppio {

control::Interface ToMessage(const Interface& interface);
Interface FromMessage(const control::Interface& message);

control::RankInfo ToMessage(const RankInfo& info);
RankInfo FromMessage(const control::RankInfo& message);

control::Placement ToMessage(const Placement& placement);
Placement FromMessage(const control::Placement& message);

// Requires: the directory lists that rank.
const control::PeerInfo& PeerOf(const control::PeerDirectory& directory, int rank);

}  // namespace doppio
