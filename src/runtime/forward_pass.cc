#include "runtime/forward_pass.h"

#include <optional>

#include "plan/update_plan.h"
#include "runtime/batching.h"
#include "runtime/evaluation.h"

namespace doppio {

ForwardPass::ForwardPass(Job& job, Net& net, const CompiledNet& compiled)
    : job_(job),
      net_(net),
      compiled_(compiled),
      update_plan_(CompileUpdate(compiled.plan.contributions, job.parameters, std::nullopt,
                                 job.device.target())),
      update_(job.device.Load(update_plan_)) {}

std::map<std::string, StoredBlob> ForwardPass::Run() {
  const Graph& graph = compiled_.plan.graph;
  const ShardRange range = DealStep(job_, job_.team.size());
  NetInputs& inputs = net_.inputs();
  inputs.BeginStep(range);
  compiled_.program->Run({.seed = job_.seed,
                          .serial = inputs.progress().shards + range.first,
                          .shard = range.first,
                          .shards = range.shards},
                         inputs.Next(graph), nullptr);
  std::map<std::string, StoredBlob> blobs;
  for (const Graph::Blob& result : graph.results) {
    if (!result.name.empty()) blobs[result.name] = ReadResult(compiled_, result);
  }
  update_->Run({.shards = range.shards}, {}, nullptr);
  inputs.EndStep(range);
  compiled_.program->Finish();
  return blobs;
}

}  // namespace doppio
