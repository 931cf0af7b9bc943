#pragma once

#include <chrono>
#include <cstddef>
#include <exception>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "device/exchange.h"
#include "world/cores.h"
#include "world/world.h"

namespace doppio {

enum class ReduceMethod { kAuto, kRoot, kAllReduce, kNccl };

// The value of --reduce. Throws Error.
ReduceMethod ParseReduceMethod(std::string_view name);

// Thrown out of a collective when another rank has failed.
class PeerFailure : public std::exception {
 public:
  const char* what() const noexcept override { return "another rank failed"; }
};

// The ranks of a job, and the one queue that all their collectives go through. Calls pair up by
// position, so every rank must make the same calls, with the same sizes, in the same order; all
// throw Error if they do not. Use from one thread.
// A call that waits throws PeerFailure if another rank has failed; after that, and after an
// error of its own, a rank may only call AgreeOnFailure. A world of one never starts MPI.
class Team {
 public:
  // Joins the job. Throws Error. `patience` is how long a failed job waits for a busy rank.
  Team(const World& world, const CoreShare& cores,
       std::chrono::milliseconds patience = std::chrono::seconds(10));
  // Leaves it, together with the other ranks. If the job failed, that wait is bounded, and gives
  // the reporting rank time to print: do so before the Team is destroyed.
  ~Team();

  const World& world() const;
  int rank() const { return world().rank; }
  int size() const { return world().size; }

  // Chooses how buckets are added, and returns the name of what kAuto came to: `on_gpu`, NCCL if
  // it loads on all ranks. NCCL takes this thread's current GPU. A collective; throws Error.
  std::string_view UseReduceMethod(ReduceMethod method, bool on_gpu = false);
  // Adds by the method chosen last. A device drains its streams before the Team is destroyed.
  Exchange& exchange();

  // These wait for what is queued, and then for their own result.
  void Sum(std::span<double> values);
  void Broadcast(std::span<std::byte> bytes);  // From rank 0.
  void Broadcast(std::string& text);           // From rank 0, whose length the others take.
  void Barrier();
  // The texts of all ranks, in their order.
  std::vector<std::string> AllGather(const std::string& text);

  // Tells the other ranks that the job is over, and waits a bounded time for them to hear it.
  // `failed_here` is false on a rank that caught PeerFailure.
  struct Verdict {
    bool report = false;      // This rank is the one to print its error.
    bool everywhere = false;  // Every rank failed by itself, so naming one would mislead.
  };
  Verdict AgreeOnFailure(bool failed_here);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace doppio
