#include "comm/mpi/mpi_communicator.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "comm/backoff.h"

namespace doppio {
namespace {

constexpr int kTag = 0;
// MPI counts in int, so everything is cut into pieces. Its non-blocking reductions allocate a
// piece's worth of memory in each call, so the pieces are small.
constexpr size_t kPieceBytes = size_t{1} << 20;

void Check(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw Error("", fmt::format("communication between ranks failed: {}", text.data()),
              "check that all hosts are up and reach each other, and start the job again");
}

// Calls `action(data, count)` on each piece.
template <typename T, typename Action>
void ForEachPiece(std::span<T> values, Action action) {
  constexpr size_t kCount = kPieceBytes / sizeof(T);
  for (size_t begin = 0; begin < values.size(); begin += kCount) {
    action(values.data() + begin, static_cast<int>(std::min(kCount, values.size() - begin)));
  }
}

}  // namespace

MpiCommunicator::MpiCommunicator(MPI_Comm comm, bool oversubscribed)
    : comm_(comm), oversubscribed_(oversubscribed) {
  Check(MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN));
  Check(MPI_Comm_rank(comm_, &rank_));
  Check(MPI_Comm_size(comm_, &size_));
}

void MpiCommunicator::StartSend(std::span<const std::byte> bytes, int to) {
  ForEachPiece(bytes, [&](const std::byte* data, int count) {
    Check(MPI_Isend(data, count, MPI_BYTE, to, kTag, comm_, NewRequest()));
  });
}

void MpiCommunicator::StartReceive(std::span<std::byte> bytes, int from) {
  ForEachPiece(bytes, [&](std::byte* data, int count) {
    Check(MPI_Irecv(data, count, MPI_BYTE, from, kTag, comm_, NewRequest()));
  });
}

void MpiCommunicator::WaitForTransfers() {
  Backoff backoff(oversubscribed_);
  // Testing any request moves all of them on.
  for (MPI_Request& request : requests_) {
    while (true) {
      int done = 0;
      Check(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
      if (done) break;
      CheckForInterruption();
      backoff.Pause();
    }
  }
  requests_.clear();
}

void MpiCommunicator::Broadcast(std::span<std::byte> bytes) {
  ForEachPiece(bytes, [&](std::byte* data, int count) {
    Check(MPI_Ibcast(data, count, MPI_BYTE, /*root=*/0, comm_, NewRequest()));
    WaitForTransfers();
  });
}

void MpiCommunicator::Reduce(std::span<float> values) {
  ForEachPiece(values, [&](float* data, int count) {
    const bool root = rank_ == 0;
    Check(MPI_Ireduce(root ? MPI_IN_PLACE : data, root ? data : nullptr, count, MPI_FLOAT, MPI_SUM,
                      /*root=*/0, comm_, NewRequest()));
    WaitForTransfers();
  });
}

template <typename T>
void MpiCommunicator::Combine(std::span<T> values, MPI_Datatype type, MPI_Op op) {
  ForEachPiece(values, [&](T* data, int count) {
    Check(MPI_Iallreduce(MPI_IN_PLACE, data, count, type, op, comm_, NewRequest()));
    WaitForTransfers();
  });
}

void MpiCommunicator::AllReduce(std::span<float> values) { Combine(values, MPI_FLOAT, MPI_SUM); }

void MpiCommunicator::AllReduce(std::span<double> values) { Combine(values, MPI_DOUBLE, MPI_SUM); }

void MpiCommunicator::AllMax(std::span<int64_t> values) { Combine(values, MPI_INT64_T, MPI_MAX); }

MPI_Comm MpiCommunicator::Duplicate() {
  MPI_Comm duplicate = MPI_COMM_NULL;
  Check(MPI_Comm_idup(comm_, &duplicate, NewRequest()));
  WaitForTransfers();
  Check(MPI_Comm_set_errhandler(duplicate, MPI_ERRORS_RETURN));
  return duplicate;
}

}  // namespace doppio
