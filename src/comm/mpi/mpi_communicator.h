#pragma once

#include <mpi.h>

#include <vector>

#include "comm/communicator.h"

namespace doppio {

// Uses only MPI's non-blocking calls: the blocking ones spin, and cannot be interrupted.
class MpiCommunicator final : public Communicator {
 public:
  MpiCommunicator(MPI_Comm comm, bool oversubscribed);

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void StartSend(std::span<const std::byte> bytes, int to) override;
  void StartReceive(std::span<std::byte> bytes, int from) override;
  void WaitForTransfers() override;

  void Broadcast(std::span<std::byte> bytes) override;
  void Reduce(std::span<float> values) override;
  void AllReduce(std::span<float> values) override;
  void AllReduce(std::span<double> values) override;
  void AllMax(std::span<int64_t> values) override;

  // A communicator of the same ranks whose messages never mix with this one's. A collective.
  MPI_Comm Duplicate();

 private:
  template <typename T>
  void Combine(std::span<T> values, MPI_Datatype type, MPI_Op op);
  MPI_Request* NewRequest() { return &requests_.emplace_back(MPI_REQUEST_NULL); }

  MPI_Comm comm_;
  bool oversubscribed_;
  int rank_ = 0;
  int size_ = 0;
  std::vector<MPI_Request> requests_;
};

}  // namespace doppio
