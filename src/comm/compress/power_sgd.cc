#include "comm/compress/power_sgd.h"

#include <fmt/core.h>

#include <algorithm>

namespace doppio {

void PowerSgd::Sum(std::span<float> bucket, int64_t begin, const HostSums& sums) {
  const auto [entry, is_new] = buckets_.try_emplace({begin, std::ssize(bucket)});
  if (is_new) {
    entry->second = Divide(begin, std::ssize(bucket));
    for (Block& block : entry->second.blocks) TakeRestored(block);
  }
  auto& [blocks, exact, first, second] = entry->second;
  if (blocks.empty()) {
    sums.of_floats(bucket);
    return;
  }

  const std::span<float> after_p = std::span(first).subspan(blocks.back().p.end());
  for (Block& block : blocks) block.matrix.ShareOfP(block.in_bucket.Of(bucket), block.p.Of(first));
  Pack(exact, bucket, after_p);
  sums.of_floats(first);
  Unpack(exact, after_p, bucket);
  for (Block& block : blocks) block.matrix.ShareOfQ(block.p.Of(first), block.q.Of(second));
  sums.of_floats(second);
  for (Block& block : blocks) block.matrix.Expand(block.q.Of(second), block.in_bucket.Of(bucket));
}

CompressorState PowerSgd::State() const {
  CompressorState state = restored_;
  for (const auto& [range, bucket] : buckets_) {
    for (const Block& block : bucket.blocks) {
      state[block.name] = block.matrix.CommonState();
      state[fmt::format("{}{}", block.name, kRemainderSuffix)] = block.matrix.unsent();
    }
  }
  return state;
}

void PowerSgd::TakeRestored(Block& block) {
  const auto common = restored_.extract(block.name);
  const auto unsent = restored_.extract(fmt::format("{}{}", block.name, kRemainderSuffix));
  if (common && unsent) block.matrix.Restore(common.mapped(), unsent.mapped());
}

PowerSgd::BucketState PowerSgd::Divide(int64_t begin, int64_t count) const {
  BucketState state;
  std::vector<BucketPart> compressed;
  BucketPart p;
  BucketPart q;
  for (const auto& [start, all_rows, columns] : MatricesIn(matrices_, begin, count)) {
    if (columns == 0) continue;
    const int64_t first_row = (std::max<int64_t>(begin - start, 0) + columns - 1) / columns;
    const int64_t rows = std::min((begin + count - start) / columns, all_rows) - first_row;
    if (rows <= 0 || rows * columns / (rows + columns) < 2 * rank_) continue;
    const int64_t first = start + first_row * columns;
    LowRankMatrix matrix(rows, columns, rank_, RandomStream(first));
    p = {p.end(), matrix.p_count()};
    q = {q.end(), matrix.q_count()};
    compressed.push_back({first - begin, rows * columns});
    state.blocks.push_back(
        {fmt::format("{}+{}/{}", begin, count, first), compressed.back(), p, q, std::move(matrix)});
  }
  if (compressed.empty()) return state;
  state.exact = PartsBetween(compressed, count);
  state.first_message.resize(p.end() + TotalCount(state.exact));
  state.second_message.resize(q.end());
  return state;
}

}  // namespace doppio
