#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/buffer.h"

namespace doppio {

// The ranks of one host, for work that they divide through shared memory. All ranks of the job, on
// every host, make the same calls in the same order. Each call throws if a peer has failed or is
// lost.
class HostRanks {
 public:
  virtual ~HostRanks() = default;

  virtual int size() const = 0;
  virtual int index() const = 0;

  // Returns the same zeroed memory on all ranks of the host, or null on all ranks of the job if
  // some host has too little. Its content lasts while the host's first rank or a fork of it has it.
  virtual std::shared_ptr<Buffer> Allocate(int64_t bytes) = 0;
  // Returns once all ranks of the host have called it.
  virtual void Barrier() = 0;
  // Gives each rank the part `own` of every other's `all`. The parts must cover `all`.
  virtual void AllGather(std::span<std::byte> all, std::span<const std::byte> own) = 0;
};

}  // namespace doppio
