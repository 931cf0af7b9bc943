#pragma once

#include <list>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "api/weight_keeper.h"
#include "base/buffer.h"
#include "doppio/net.h"
#include "runtime/net.h"

namespace doppio::api {

// The inputs, the random numbers and the weights of a net's last run. A Plan stores few of its
// blobs, so one that is asked for afterwards is computed again from these, on this rank alone.
class LastBatch {
 public:
  LastBatch(Job& job, doppio::Net& net, WeightKeeper& weights)
      : job_(job), net_(net), weights_(weights) {}

  // Straight after the run. With `outputs`, it reads those at once.
  void Keep(const CompiledNet& net, const StepState& state, std::span<const void* const> inputs,
            bool outputs);
  void Forget() { moment_.reset(); }
  // Null if there is no batch.
  const WeightKeeper::Moment& moment() const { return moment_; }

  // Both throw Error.
  std::map<std::string, Blob> Blobs(const std::vector<std::string>& names);
  Gradients Backward(const BackwardOptions& options);

 private:
  struct Replay {
    struct Key {
      PlanRequest request;  // It keeps the blobs that are given gradients.
      std::vector<std::string> probed;
      bool losses = true;

      bool operator==(const Key&) const = default;
    };
    Key key;
    CompiledNet compiled;
  };

  void RequireBatch() const;
  const CompiledNet& ReplayFor(const Replay::Key& key);
  // Runs it on the batch and on `more` inputs, and calls `read` while the results are there.
  void Run(const CompiledNet& net, const std::vector<Buffer>& more,
           const std::function<void()>& read);

  Job& job_;
  doppio::Net& net_;
  WeightKeeper& weights_;
  WeightKeeper::Moment moment_;
  StepState state_;
  std::map<std::string, Shape> input_shapes_;
  std::vector<Buffer> inputs_;
  std::map<std::string, Blob> outputs_;
  std::list<Replay> replays_;
};

}  // namespace doppio::api
