#pragma once

#include <nccl.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "sim/nccl/group.h"

namespace doppio::sim {

// One rank's end of a group. Each Start only notes the call, which Poll then carries out: never at
// the first poll, so that a caller that does not wait for it is found out. Work in streams points
// to it, so it is never destroyed.
class Communicator {
 public:
  Communicator(const char* id, int rank, int size, bool blocking);

  void StartSum(const float* terms, float* sums, size_t count, cudaStream_t stream);
  void StartClosing();
  ncclResult_t Poll();
  void Destroy();
  void Abort();

  bool blocking() const { return blocking_; }
  bool ended() const { return ended_; }

 private:
  struct Sum {
    const float* terms = nullptr;
    float* sums = nullptr;
    size_t count = 0;
    int64_t turn = 0;  // Among the collectives of this process.
    size_t done = 0;
  };

  void Start(const char* name, std::function<bool()> call);
  bool AllHaveJoined();
  bool RunSum(Sum& sum);
  bool MoveChunk(Sum& sum);
  bool All(const std::function<bool(const Member&)>& holds) const;
  void Fail(ncclResult_t error, std::string message);

  std::unique_ptr<Group> group_;
  int rank_;
  int size_;
  bool blocking_;
  std::function<bool()> call_;  // The one in progress; true once it has finished.
  bool call_was_polled_ = false;
  int unfinished_sums_ = 0;
  ncclResult_t error_ = ncclSuccess;
  bool closing_ = false;
  bool ended_ = false;
};

// The message of the last error in this process.
const std::string& LastNcclError();

}  // namespace doppio::sim
