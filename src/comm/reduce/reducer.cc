#include "comm/reduce/reducer.h"

#include <algorithm>
#include <tuple>

#include "comm/compress/remainders.h"

namespace doppio {

std::string_view ReducerName(ReduceMethod method, const Place& place) {
  if (method == ReduceMethod::kRoot) return "root";
  if (method == ReduceMethod::kAllReduce) return "allreduce";
  if (method == ReduceMethod::kRing) return "ring";
  if (method == ReduceMethod::kAuto && place.hosts == 1) return "shared";
  const bool flat = place.hosts == place.all.size && !place.has_clusters;
  return method == ReduceMethod::kAuto && flat ? "adaptive" : "hierarchical";
}

Reducer::Reducer(Communicator& communicator, const Place& place, std::shared_ptr<SharedFile> shared)
    : communicator_(communicator), place_(place), collectives_(communicator) {
  if (shared) board_.emplace(std::move(shared), place.host, communicator.waits());
}

void Reducer::Use(const ReduceOptions& options) {
  options_ = options;
  compressor_.reset();
}

void Reducer::SetMatrices(std::vector<GradientMatrix> matrices) {
  const auto same = [](const GradientMatrix& a, const GradientMatrix& b) {
    return std::tie(a.begin, a.rows, a.columns) == std::tie(b.begin, b.rows, b.columns);
  };
  if (std::ranges::equal(matrices, matrices_, same)) return;
  matrices_ = std::move(matrices);
  compressor_.reset();
}

std::shared_ptr<Buffer> Reducer::AllocateShared(int64_t bytes) {
  return board_ ? board_->Allocate(bytes) : nullptr;
}

void Reducer::SumBucket(std::span<float> bucket, int64_t begin) {
  if (bucket.empty()) return;
  const Terms terms = Terms::ToAdd(bucket);
  if (options_.method == ReduceMethod::kRoot) {
    collectives_.Reduce(place_.all, terms);
    collectives_.Broadcast(place_.all, terms.bytes);
  } else if (options_.method == ReduceMethod::kAllReduce) {
    communicator_.AllReduce(bucket);
  } else if (options_.method == ReduceMethod::kRing) {
    collectives_.AllReduce(place_.all, terms, Algorithm::kRing);
  } else {
    SumUpAndDown(bucket, begin);
  }
}

int64_t Reducer::MatrixFloats() const {
  int64_t floats = 0;
  for (const GradientMatrix& matrix : matrices_) floats += matrix.rows * matrix.columns;
  return floats;
}

// The factors take at most half as much as one remainder.
int64_t Reducer::CompressorFloats() const {
  if (options_.compression != Compression::kPowerSgd || place_.hosts == 1) return 0;
  return RemaindersKept(place_.hosts, MatrixFloats()) * MatrixFloats() + MatrixFloats() / 2;
}

CompressorState Reducer::GatherCompressorState() {
  if (!compressor_) return {};
  return GatherRemainders(compressor_->State(), place_.leaders.index,
                          RemaindersKept(place_.hosts, MatrixFloats()),
                          [this](std::span<float> values) {
                            collectives_.Reduce(place_.leaders, Terms::ToAdd(values));
                          });
}

void Reducer::RestoreCompressorState(const CompressorState& all) {
  if (CompressorFloats() == 0 || place_.host.index != 0) return;
  compressor_ = MakeCompressor(options_, matrices_);
  compressor_->Restore(ShareOfRemainders(all, place_.leaders.index, place_.hosts));
}

void Reducer::Unite(HostBoard::Pair& values) {
  const Terms terms = Terms::ToUnite(values);
  const std::function<void()> between_hosts = [&] {
    collectives_.AllReduce(place_.leaders, terms);
  };
  if (!board_) {
    CombineByMessages(terms, between_hosts);
    return;
  }
  board_->Unite(values, place_.hosts > 1 ? between_hosts : nullptr);
}

void Reducer::SumTree(const ShardStack& stack, std::span<float> bucket) {
  if (!tree_) tree_.emplace(communicator_, place_, collectives_, board_ ? &*board_ : nullptr);
  tree_->Sum(stack, bucket);
}

void Reducer::Sum(std::span<double> values) {
  collectives_.AllReduce(place_.all, Terms::ToAdd(values));
}

void Reducer::Broadcast(std::span<std::byte> bytes) {
  collectives_.Broadcast(place_.leaders, bytes);
  collectives_.Broadcast(place_.host, bytes);
}

void Reducer::SumUpAndDown(std::span<float> bucket, int64_t begin) {
  if (!board_) {
    CombineByMessages(Terms::ToAdd(bucket), [&] { SumBetweenHosts(bucket, begin); });
  } else if (place_.hosts == 1) {
    board_->Sum(bucket, nullptr);
  } else {
    board_->Sum(bucket, [this, begin](std::span<float> sum) { SumBetweenHosts(sum, begin); });
  }
}

void Reducer::SumBetweenHosts(std::span<float> bucket, int64_t begin) {
  if (options_.compression == Compression::kNone) {
    CombineBetweenHosts(Terms::ToAdd(bucket));
    return;
  }
  if (!compressor_) compressor_ = MakeCompressor(options_, matrices_);
  compressor_->Sum(
      bucket, begin,
      {.of_floats = [this](std::span<float> part) { CombineBetweenHosts(Terms::ToAdd(part)); },
       .of_bf16 =
           [this](std::span<uint16_t> part) { CombineBetweenHosts(Terms::ToAddAsBf16(part)); }});
}

// A ring along the route puts no more on an uplink than on a host's own link. Going switch by
// switch up to halves that, but its levels follow one another, so it pays only on slow uplinks.
void Reducer::CombineBetweenHosts(const Terms& terms) {
  if (options_.method == ReduceMethod::kHierarchical || place_.has_clusters) {
    CombineFrom(place_.switches, terms);
  } else {
    collectives_.AllReduce(place_.leaders, terms);
  }
}

void Reducer::CombineFrom(std::span<const Level> levels, const Terms& terms) {
  const Group& group = levels.front().group;
  if (levels.front().top) {
    collectives_.AllReduce(group, terms);
    return;
  }
  collectives_.Reduce(group, terms);
  if (group.index == 0) CombineFrom(levels.subspan(1), terms);
  collectives_.Broadcast(group, terms.bytes);
}

void Reducer::CombineByMessages(const Terms& terms, const std::function<void()>& between_hosts) {
  if (place_.hosts == 1) {
    collectives_.AllReduce(place_.host, terms);
    return;
  }
  collectives_.Reduce(place_.host, terms);
  if (place_.host.index == 0) between_hosts();
  collectives_.Broadcast(place_.host, terms.bytes);
}

}  // namespace doppio
