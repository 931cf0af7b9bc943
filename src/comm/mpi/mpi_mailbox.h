#pragma once

#include <mpi.h>

#include <deque>

#include "comm/mailbox.h"

namespace doppio {

class MpiMailbox final : public Mailbox {
 public:
  // Nothing else may use `comm`.
  explicit MpiMailbox(MPI_Comm comm) : comm_(comm) {}

  void Post(const Note& note, int to) override;
  std::optional<Note> Take() override;

 private:
  MPI_Comm comm_;
  std::deque<Note> posted_;  // MPI may read a note at any later time, so each keeps its address.
};

}  // namespace doppio
