#pragma once

namespace doppio {

class Team;

// Under Open MPI, tells all hosts whether mpirun was asked for the ranks' binding. Returns whether
// this rank has gone back to that binding, and so must claim its cores again. A collective.
bool AgreeOnBinding(Team& team);

}  // namespace doppio
