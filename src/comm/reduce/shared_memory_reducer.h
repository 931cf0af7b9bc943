#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "comm/reduce/placement.h"
#include "comm/reduce/shared_file.h"
#include "comm/transport/wait_policy.h"

namespace doppio {

// The collectives of one host's ranks, through the memory that they share. Each takes a function
// that the host's first rank applies to the host's result, to make it the job's; it is empty if
// there is only one host. Use from one thread at a time, apart from Allocate.
class SharedMemoryReducer {
 public:
  using Pair = std::array<uint64_t, 2>;

  SharedMemoryReducer(std::shared_ptr<SharedFile> file, const Group& host,
                      const WaitPolicy& wait_policy);

  // Returns zeroed memory in which Sum needs no copy, or null if there is not enough.
  std::shared_ptr<Buffer> Allocate(int64_t bytes);
  // Returns one such memory on all ranks, or null on all. The first rank owns it.
  std::shared_ptr<Buffer> AllocateCommon(int64_t bytes);

  // Replaces `values` with the bitwise OR of those of all ranks.
  void BitwiseOr(Pair& values, const std::function<void()>& between_hosts);
  // Adds in the order of the ranks, so the bits do not depend on where buckets are cut.
  void Sum(std::span<float> bucket, const std::function<void(std::span<float>)>& between_hosts);

  // Waits for all ranks, and returns where the `own` of each lies in this process. That is
  // valid until the next sum or call. Requires: `own` is in memory from Allocate.
  std::span<float* const> Share(std::span<float> own);
  void Barrier();

 private:
  struct Header;
  struct Slot;
  // Bytes of the file.
  struct Region {
    int64_t offset = 0;
    int64_t bytes = 0;
  };
  struct Allocation {
    Region region;
    std::weak_ptr<Buffer> memory;
  };

  Header& header() const;
  Slot& slot(int index) const;
  // Tells the others where `bucket` lies, or returns false if that is not in the file.
  bool Offer(std::span<float> bucket);
  void SumOffered(std::span<float> bucket,
                  const std::function<void(std::span<float>)>& between_hosts);
  void FindBuckets(std::span<float> own);
  void AddOwnSlice(size_t count, int receivers) const;

  std::shared_ptr<SharedFile> file_;
  int size_;
  int index_;
  const WaitPolicy& wait_policy_;
  Buffer control_block_;
  uint32_t barriers_ = 0;

  std::mutex allocations_mutex_;
  std::vector<Allocation> allocations_;
  std::shared_ptr<Buffer> staging_;     // Holds buckets that lie elsewhere, as a GPU's do.
  std::map<int64_t, Buffer> mappings_;  // The other ranks' regions, by offset.
  std::vector<float*> buckets_;         // The bucket of each rank in the current sum.
};

}  // namespace doppio
