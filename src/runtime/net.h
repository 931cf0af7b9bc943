#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "format/prototxt/net_definition.h"
#include "layers/net_outline.h"
#include "runtime/job.h"
#include "runtime/net_inputs.h"

namespace doppio {

// Everything that makes one Plan of a net differ from another.
struct PlanRequest {
  bool backward = false;
  bool adds_shards = false;
  bool early_buckets = true;
  bool outputs_as_loss = false;  // So that a net without a loss has a backward pass to time.
  std::map<std::string, Shape> input_shapes;
  std::vector<std::string> keep;
  // Blobs that layers take, to be the last results. They get no names there, and so are no scores.
  std::vector<std::string> watch;
  int64_t samples = 0;  // Unless 0, only the first so many of each batch are run.

  bool operator==(const PlanRequest&) const = default;
};

struct CompiledNet {
  PlanRequest request;
  Plan plan;
  std::unique_ptr<Program> program;
};

// One net of a job: its layers, its data and its Plans.
class Net {
 public:
  // Checks the layers, opens their stores, and adds the parameters that the job lacks.
  // Throws Error.
  Net(Job& job, NetDefinition definition, std::optional<SourceRank> reader = std::nullopt);

  const NetDefinition& definition() const { return definition_; }
  // Before any pass.
  const Graph& graph() const { return built_.graph; }
  // For each layer, its blobs.
  const std::vector<std::vector<ParameterTable::Use>>& layer_blobs() const {
    return built_.layer_blobs;
  }
  const std::vector<std::string>& notices() const { return built_.notices; }
  bool has_loss() const;
  NetInputs& inputs() { return inputs_; }

  // With the blobs of each layer, and before any pass. Throws Error.
  NetOutline Outline(const PlanRequest& request = {});
  // Compiles on the first request; the result lives as long as the net. Throws Error.
  CompiledNet& PlanFor(const PlanRequest& request);

 private:
  Job& job_;
  int number_;
  NetDefinition definition_;
  NetInputs inputs_;
  BuiltNet built_;
  std::list<CompiledNet> plans_;
};

}  // namespace doppio
