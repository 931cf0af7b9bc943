#include <algorithm>
#include <utility>

#include "graph/ops/update.h"
#include "plan/passes.h"

namespace doppio {
namespace {

// The node that writes each contribution, by the start of its range.
std::map<int64_t, int> FindWriters(const Graph& graph) {
  std::map<int64_t, int> writers;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    for (const ValueId output : graph.nodes[index].outputs) {
      if (output == kNoValue || graph.values[output].space != Space::kGradients) continue;
      writers[graph.values[output].offset / static_cast<int64_t>(sizeof(float))] = index;
    }
  }
  return writers;
}

// Less than this takes little longer to send than nothing does.
constexpr int64_t kLeastTaperedFloats = 16 << 10;

// Whether `bucket` holds as much as is left for those after it, so that each can hide behind the
// computing of the next.
bool HasItsShare(const Bucket& bucket) {
  return bucket.range.count >= std::max(bucket.range.begin, kLeastTaperedFloats);
}

// Cuts from the end of the buffer, which the backward pass finishes first. A bucket may span
// padding and frozen parameters. Ranges and their order follow from the contributions alone, so
// ranks whose shapes differ agree on them. Here after_step still counts nodes.
std::vector<Bucket> Cut(const Plan& plan, int64_t capacity, bool taper) {
  const std::map<int64_t, int> writers = FindWriters(plan.graph);
  std::vector<Bucket> buckets;
  for (size_t index = plan.contributions.size(); index-- > 0;) {
    const Range& range = plan.contributions[index].range;
    for (int64_t end = range.end(); end > range.begin;) {
      if (buckets.empty() || buckets.back().range.end() - end >= capacity ||
          (taper && HasItsShare(buckets.back()))) {
        buckets.push_back({{.begin = end}, buckets.empty() ? 0 : buckets.back().after_step});
      }
      Bucket& bucket = buckets.back();
      end = std::max(range.begin, bucket.range.end() - capacity);
      bucket.range = {.begin = end, .count = bucket.range.end() - end};
      if (const auto writer = writers.find(range.begin); writer != writers.end()) {
        bucket.after_step = std::max(bucket.after_step, writer->second);
      }
    }
  }
  return buckets;
}

void AppendAddShard(Graph& graph, const std::vector<ValueId>& buffers, Range range) {
  auto* previous = graph.nodes.back().As<ops::AddShard>();
  if (previous != nullptr && previous->range.begin == range.end()) {
    previous->range = {.begin = range.begin, .count = range.count + previous->range.count};
  } else {
    graph.nodes.push_back({.op = ops::AddShard{range}, .inputs = buffers, .backward = true});
  }
}

}  // namespace

void CutBuckets(Plan& plan, const ParameterTable& parameters, const CompileOptions& options) {
  Graph& graph = plan.graph;
  plan.buckets = Cut(plan, std::max<int64_t>(options.bucket_bytes / sizeof(float), 1),
                     options.taper_buckets && options.early_buckets);
  for (Bucket& bucket : plan.buckets) {
    if (!options.early_buckets) bucket.after_step = static_cast<int>(graph.nodes.size()) - 1;
  }

  std::vector<ValueId> buffers;
  if (options.adds_shards) {
    for (const Space space : {Space::kGradients, Space::kShardSums}) {
      buffers.push_back(graph.AddValue({.spec = {.shape = {parameters.floats()}}, .space = space}));
    }
  }
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  auto bucket = plan.buckets.begin();
  int views = 0;
  for (int index = 0; index < std::ssize(nodes); ++index) {
    views += nodes[index].is_view() ? 1 : 0;
    graph.nodes.push_back(std::move(nodes[index]));
    for (; bucket != plan.buckets.end() && bucket->after_step == index; ++bucket) {
      if (options.adds_shards) AppendAddShard(graph, buffers, bucket->range);
      bucket->after_step = static_cast<int>(graph.nodes.size()) - 1 - views;
    }
  }
}

}  // namespace doppio
