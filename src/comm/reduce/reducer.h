#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "comm/communicator.h"
#include "comm/compressor.h"
#include "comm/place.h"
#include "comm/reduce/collectives.h"
#include "comm/reduce/host_board.h"
#include "comm/reduce/tree_reducer.h"
#include "comm/reduce_options.h"

namespace doppio {

// What `method` comes to in host memory for a job that is laid out as `place` says.
std::string_view ReducerName(ReduceMethod method, const Place& place);

// Combines values over all ranks, giving the same bits on all and in every run. Use from one thread
// at a time, apart from AllocateShared.
class Reducer {
 public:
  // Without a `shared` file, the ranks of this host send each other messages.
  Reducer(Communicator& communicator, const Place& place, std::shared_ptr<SharedFile> shared);

  const Place& place() const { return place_; }
  bool shares_memory() const { return board_.has_value(); }

  // Requires: options.method is not kNccl.
  void Use(const ReduceOptions& options);
  void SetMatrices(std::vector<GradientMatrix> matrices);
  // Memory that this host's ranks can add in place, or null.
  std::shared_ptr<Buffer> AllocateShared(int64_t bytes);

  // By the method in use. `bucket` starts `begin` floats into the gradients.
  void SumBucket(std::span<float> bucket, int64_t begin);
  // As the methods of Team.
  int64_t CompressorFloats() const;
  CompressorState GatherCompressorState();
  void RestoreCompressorState(const CompressorState& all);
  // Whatever the method in use.
  void SumTree(const ShardStack& stack, std::span<float> bucket);
  void Unite(HostBoard::Pair& values);
  void Sum(std::span<double> values);
  void Broadcast(std::span<std::byte> bytes);

 private:
  int64_t MatrixFloats() const;
  void SumUpAndDown(std::span<float> bucket, int64_t begin);
  void SumBetweenHosts(std::span<float> bucket, int64_t begin);
  void CombineBetweenHosts(const Terms& terms);
  void CombineFrom(std::span<const Level> levels, const Terms& terms);
  // Within the host by messages, and by `between_hosts` on its leader.
  void CombineByMessages(const Terms& terms, const std::function<void()>& between_hosts);

  Communicator& communicator_;
  const Place& place_;
  Collectives collectives_;
  std::optional<HostBoard> board_;
  ReduceOptions options_;
  std::vector<GradientMatrix> matrices_;
  std::unique_ptr<Compressor> compressor_;  // Made when it is first needed.
  std::optional<TreeReducer> tree_;         // Likewise.
};

}  // namespace doppio
