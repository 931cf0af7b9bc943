#include "comm/reducer.h"

#include "base/trace.h"
#include "comm/slice_reducer.h"

namespace doppio {
namespace {

// Slices connect every rank to every other, which stops paying in a large job.
constexpr int kMaxRanksForSlices = 16;
// Within a host, each message costs a system call. Over TCP, Open MPI lets the two directions of
// a link take turns at long messages, so shorter ones are faster.
constexpr size_t kShareBytesInHost = size_t{1} << 20;
constexpr size_t kShareBytesBetweenHosts = size_t{256} << 10;

// Rank 0 takes in and sends out at least one whole bucket, and up to log2(N) of them.
class RootReducer final : public Reducer {
 public:
  explicit RootReducer(Communicator& communicator) : communicator_(communicator) {}

  void Sum(std::span<const std::span<float>> buckets) override {
    for (const std::span<float> bucket : buckets) {
      const TraceSpan span(Track::kCommunication, "Sum bucket", "floats", std::ssize(bucket));
      communicator_.Reduce(bucket);
      communicator_.Broadcast(std::as_writable_bytes(bucket));
    }
  }

 private:
  Communicator& communicator_;
};

// The library's own all-reduce.
class AllReducer final : public Reducer {
 public:
  explicit AllReducer(Communicator& communicator) : communicator_(communicator) {}

  void Sum(std::span<const std::span<float>> buckets) override {
    for (const std::span<float> bucket : buckets) {
      const TraceSpan span(Track::kCommunication, "Sum bucket", "floats", std::ssize(bucket));
      communicator_.AllReduce(bucket);
    }
  }

 private:
  Communicator& communicator_;
};

bool UsesSlices(ReduceMethod method, const World& world) {
  return method == ReduceMethod::kAuto && world.size <= kMaxRanksForSlices;
}

}  // namespace

std::string_view ReducerName(ReduceMethod method, const World& world) {
  if (UsesSlices(method, world)) return "slices";
  return method == ReduceMethod::kRoot ? "root" : "allreduce";
}

std::unique_ptr<Reducer> MakeReducer(ReduceMethod method, const World& world,
                                     Communicator& communicator) {
  if (UsesSlices(method, world)) {
    const bool one_host = world.local_size == world.size;
    return std::make_unique<SliceReducer>(communicator,
                                          one_host ? kShareBytesInHost : kShareBytesBetweenHosts);
  }
  if (method == ReduceMethod::kRoot) return std::make_unique<RootReducer>(communicator);
  return std::make_unique<AllReducer>(communicator);
}

}  // namespace doppio
