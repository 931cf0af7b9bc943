#pragma once

#include <cstdint>
#include <map>

#include "runtime/feed/caller_feed.h"
#include "runtime/feed/store_feed.h"
#include "runtime/feed/tensor.h"

namespace doppio {

// All that goes into a net's Plans from outside: batches of stores, what a program has set, and
// the tops of host layers. A pass takes only what belongs to the layers that it runs.
class Feed {
 public:
  // All references must outlive the Feed.
  Feed(Job& job, const NetDefinition& definition, const NetOutline& outline, StoreFeed& stores,
       const HostLayers& host_layers);

  CallerFeed& caller() { return caller_; }

  // The methods from BeginStep to EndStep throw Error.
  void BeginStep(const ShardRange& range, LayerRange layers) { stores_.BeginStep(range, layers); }
  // Returns the inputs of the rank's next shard, which is numbered `serial`. Some are valid only
  // until the next call.
  std::map<int, Tensor> Next(LayerRange layers, int64_t serial);
  // Calls a host layer forward on its bottoms in `tops`, and adds its own tops to them. What it
  // writes into its bottoms and its parameters counts too.
  void CallHostLayer(int layer, TensorsByTop& tops);
  // Gives a host layer its bottoms from `tops`, and the present values of its parameters.
  void ShowInputs(int layer, const TensorsByTop& tops);
  // Has the host layers among `layers` that only supply data make so many batches, for nothing.
  void SkipHostBatches(LayerRange layers, int64_t batches);
  void EndStep(const ShardRange& range, LayerRange layers);

  // Returns the inputs that Next would, without values, and with the shapes that are known before a
  // store is read.
  std::map<int, Tensor> Expected(LayerRange layers) const;

 private:
  Job& job_;
  const NetOutline& outline_;
  StoreFeed& stores_;
  CallerFeed caller_;
  const HostLayers& host_layers_;
};

}  // namespace doppio
