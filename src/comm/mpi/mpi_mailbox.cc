#include "comm/mpi/mpi_mailbox.h"

namespace doppio {
namespace {

constexpr int kTag = 0;

}  // namespace

void MpiMailbox::Post(const Note& note, int to) {
  MPI_Request request = MPI_REQUEST_NULL;
  const Note* kept = &posted_.emplace_back(note);
  if (MPI_Isend(kept, sizeof(Note), MPI_BYTE, to, kTag, comm_, &request) == MPI_SUCCESS) {
    MPI_Request_free(&request);
  }
}

std::optional<Note> MpiMailbox::Take() {
  int found = 0;
  MPI_Message message = MPI_MESSAGE_NULL;
  MPI_Improbe(MPI_ANY_SOURCE, kTag, comm_, &found, &message, MPI_STATUS_IGNORE);
  if (!found) return std::nullopt;
  // So short a message has arrived whole, and receiving it does not wait.
  Note note;
  const int status = MPI_Mrecv(&note, sizeof(Note), MPI_BYTE, &message, MPI_STATUS_IGNORE);
  return status == MPI_SUCCESS ? std::optional(note) : std::nullopt;
}

}  // namespace doppio
