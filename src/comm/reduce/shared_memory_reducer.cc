#include "comm/reduce/shared_memory_reducer.h"

#include <glog/logging.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstring>
#include <ctime>

#include "base/error.h"
#include "base/fork.h"
#include "base/shape.h"
#include "comm/reduce/out_of_step.h"
#include "comm/transport/backoff.h"

namespace doppio {
namespace {

constexpr size_t kCacheLine = 64;
constexpr int64_t kLineFloats = kCacheLine / sizeof(float);
// Regions start on huge pages, and the control block has the first to itself.
constexpr int64_t kRegionAlignment = 2 << 20;
// Stays in the first cache while all ranks' terms are added to it.
constexpr size_t kBlockFloats = 1024;
// Ranks seldom have more regions in use; those that they have given up are unmapped in the end.
constexpr size_t kMappingsPerRank = 4;

void Futex(std::atomic<uint32_t>& word, int operation, uint32_t value, const timespec* limit) {
  syscall(SYS_futex, &word, operation, value, limit, nullptr, 0);
}

}  // namespace

// The file starts as zeros, which suits all members.
struct SharedMemoryReducer::Header {
  alignas(kCacheLine) std::atomic<uint32_t> arrivals;
  alignas(kCacheLine) std::atomic<uint32_t> barriers;
  std::atomic<uint32_t> sleepers;
  alignas(kCacheLine) std::atomic<int64_t> allocated;
  Pair of_job;
};

// What one rank tells the others before a barrier.
struct alignas(kCacheLine) SharedMemoryReducer::Slot {
  // The two alternate, since a rank may come to its next call while another still reads the last.
  std::array<Pair, 2> values;
  Region region;
  int64_t begin;  // Where its bucket starts in the region, in floats.
  int64_t count;  // The floats of its bucket.
};

SharedMemoryReducer::SharedMemoryReducer(std::shared_ptr<SharedFile> file, const Group& host,
                                         const WaitPolicy& wait_policy)
    : file_(std::move(file)),
      size_(host.size),
      index_(host.index),
      wait_policy_(wait_policy),
      control_block_(file_->descriptor(), 0, sizeof(Header) + host.size * sizeof(Slot)),
      buckets_(host.size) {}

SharedMemoryReducer::Header& SharedMemoryReducer::header() const {
  return *reinterpret_cast<Header*>(control_block_.data());
}

SharedMemoryReducer::Slot& SharedMemoryReducer::slot(int index) const {
  return reinterpret_cast<Slot*>(control_block_.data() + sizeof(Header))[index];
}

std::shared_ptr<Buffer> SharedMemoryReducer::Allocate(int64_t bytes) {
  const int64_t room = RoundUp(bytes, kRegionAlignment);
  const Region region{kRegionAlignment + header().allocated.fetch_add(room), bytes};
  if (region.offset + room > SharedFile::kBytes || !file_->Reserve(region.offset, bytes)) {
    return nullptr;
  }
  const std::shared_ptr<Buffer> memory(
      new Buffer(file_->descriptor(), region.offset, bytes),
      [file = file_, region, room, rank = ProcessMark()](const Buffer* buffer) {
        delete buffer;
        if (!rank.is_inherited()) file->Release(region.offset, room);
      });
  const std::lock_guard lock(allocations_mutex_);
  std::erase_if(allocations_, [](const Allocation& old) { return old.memory.expired(); });
  allocations_.push_back({region, memory});
  return memory;
}

std::shared_ptr<Buffer> SharedMemoryReducer::AllocateCommon(int64_t bytes) {
  std::shared_ptr<Buffer> memory = index_ == 0 ? Allocate(bytes) : nullptr;
  if (!memory || !Offer(memory->As<float>())) slot(index_).region = {};
  Barrier();
  if (const Region region = slot(0).region; index_ != 0 && region.bytes > 0) {
    memory = std::make_shared<Buffer>(file_->descriptor(), region.offset, region.bytes);
  }
  Barrier();  // Only now may the first rank offer something else.
  return memory;
}

void SharedMemoryReducer::BitwiseOr(Pair& values, const std::function<void()>& between_hosts) {
  const uint32_t turn = barriers_ % 2;
  slot(index_).values[turn] = values;
  Barrier();
  for (int other = 0; other < size_; ++other) {
    const Pair& theirs = slot(other).values[turn];
    values = {values[0] | theirs[0], values[1] | theirs[1]};
  }
  if (!between_hosts) return;
  if (index_ == 0) {
    between_hosts();
    header().of_job = values;
  }
  Barrier();
  values = header().of_job;
}

void SharedMemoryReducer::Sum(std::span<float> bucket,
                              const std::function<void(std::span<float>)>& between_hosts) {
  if (Offer(bucket)) {
    SumOffered(bucket, between_hosts);
    return;
  }
  const auto bytes = static_cast<int64_t>(bucket.size_bytes());
  if (!staging_ || staging_->size() < bytes) staging_ = Allocate(bytes);
  if (!staging_) {
    throw Error("", "there is not enough memory to add gradients within this host",
                "lower --bucket_bytes, or run fewer ranks on this host");
  }
  const std::span<float> copy = staging_->As<float>().first(bucket.size());
  std::ranges::copy(bucket, copy.begin());
  Offer(copy);
  SumOffered(copy, between_hosts);
  std::ranges::copy(copy, bucket.begin());
}

std::span<float* const> SharedMemoryReducer::Share(std::span<float> own) {
  CHECK(Offer(own));
  Barrier();
  FindBuckets(own);
  return buckets_;
}

// Counts arrivals without ever resetting, so that no rank can overtake another's barrier.
void SharedMemoryReducer::Barrier() {
  Header& shared = header();
  const uint32_t before = barriers_++;
  if (shared.arrivals.fetch_add(1) + 1 == barriers_ * size_) {
    shared.barriers = barriers_;
    if (shared.sleepers > 0) Futex(shared.barriers, FUTEX_WAKE, INT_MAX, nullptr);
    return;
  }
  constexpr timespec kLimit{0, std::chrono::nanoseconds(WaitPolicy::kCheckInterval).count()};
  for (Backoff backoff(wait_policy_.oversubscribed()); shared.barriers == before;) {
    wait_policy_.Check();
    if (!wait_policy_.beside_compute() && !backoff.ShouldSleep()) {
      backoff.Pause();
      continue;
    }
    ++shared.sleepers;
    Futex(shared.barriers, FUTEX_WAIT, before, &kLimit);
    --shared.sleepers;
  }
}

bool SharedMemoryReducer::Offer(std::span<float> bucket) {
  const std::lock_guard lock(allocations_mutex_);
  for (const Allocation& allocation : allocations_) {
    const std::shared_ptr<Buffer> memory = allocation.memory.lock();
    if (!memory) continue;
    const std::span<float> all = memory->As<float>();
    if (std::less()(bucket.data(), all.data()) ||
        std::greater()(bucket.data() + bucket.size(), all.data() + all.size())) {
      continue;
    }
    Slot& own = slot(index_);
    own.region = allocation.region;
    own.begin = bucket.data() - all.data();
    own.count = std::ssize(bucket);
    return true;
  }
  return false;
}

void SharedMemoryReducer::SumOffered(std::span<float> bucket,
                                     const std::function<void(std::span<float>)>& between_hosts) {
  Barrier();
  FindBuckets(bucket);
  AddOwnSlice(bucket.size(), between_hosts ? 1 : size_);
  Barrier();
  if (!between_hosts) return;
  if (index_ == 0) between_hosts(bucket);
  Barrier();
  if (index_ != 0) std::copy_n(buckets_[0], bucket.size(), bucket.begin());
  Barrier();  // Only now may the first rank change its bucket.
}

void SharedMemoryReducer::FindBuckets(std::span<float> own) {
  if (mappings_.size() > kMappingsPerRank * size_) mappings_.clear();
  for (int other = 0; other < size_; ++other) {
    const Slot& theirs = slot(other);
    if (theirs.count != std::ssize(own)) throw OutOfStep();
    if (other == index_) {
      buckets_[other] = own.data();
      continue;
    }
    const auto [offset, bytes] = theirs.region;
    const Buffer& mapping =
        mappings_.try_emplace(offset, file_->descriptor(), offset, bytes).first->second;
    buckets_[other] = mapping.As<float>().data() + theirs.begin;
  }
}

// Each rank adds one slice of all buckets, and writes it to the first `receivers` of them.
void SharedMemoryReducer::AddOwnSlice(size_t count, int receivers) const {
  const size_t length = RoundUp(CeilDiv(count, size_), kLineFloats);
  const size_t end = std::min(count, (index_ + 1) * length);
  for (size_t begin = index_ * length; begin < end; begin += kBlockFloats) {
    const size_t floats = std::min(kBlockFloats, end - begin);
    float* sum = buckets_[0] + begin;
    for (int other = 1; other < size_; ++other) {
      const float* term = buckets_[other] + begin;
#pragma omp simd
      for (size_t i = 0; i < floats; ++i) sum[i] += term[i];
    }
    for (int other = 1; other < receivers; ++other)
      std::copy_n(sum, floats, buckets_[other] + begin);
  }
}

}  // namespace doppio
