#pragma once

#include <cstdint>

// What tests can ask of the stand-in for NCCL. It sums floats among processes of one host, in rank
// order, and rejects calls that break NCCL's rules. A process runs one collective at a time, in the
// order of issue, as a full GPU does: so ranks that disagree on the order hang. Use from one
// thread.
namespace doppio::sim {

struct NcclTrouble {
  enum class Moment { kNever, kBeforeJoining, kWhileJoining, kInSum };

  // When this process meets an error of NCCL's or, with `kill`, SIGKILL.
  Moment moment = Moment::kNever;
  bool kill = false;
  // As within a host: a peer that is gone causes no error, and an abort waits for the living ones.
  bool silent = false;
};
void SetNcclTrouble(const NcclTrouble& trouble);

// What this process's collectives have done so far.
struct NcclCounters {
  int64_t moves = 0;   // Changes that a peer can see: nothing else ends its wait.
  int64_t stalls = 0;  // Times that one ran and had to wait for a peer.
  int64_t aborts = 0;
};
NcclCounters NcclCountersSoFar();

}  // namespace doppio::sim
