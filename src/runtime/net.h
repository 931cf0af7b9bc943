#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "format/prototxt/net_definition.h"
#include "layers/net_outline.h"
#include "runtime/blob_store.h"
#include "runtime/diff_store.h"
#include "runtime/feed/feed.h"
#include "runtime/job.h"

namespace doppio {

// One net of a job: its layers, what feeds them, and the blobs of its last passes.
class Net {
 public:
  // Checks the layers, opens their stores, sets up its host layers, and adds the parameters that
  // the job lacks. Throws Error.
  Net(Job& job, NetDefinition definition, std::optional<SourceRank> reader = std::nullopt);
  Net(const Net&) = delete;
  Net& operator=(const Net&) = delete;

  int number() const { return number_; }  // The net's number within the job.
  const NetDefinition& definition() const { return definition_; }
  LayerRange layers() const { return {0, definition_.net.layer_size()}; }
  // The net as built with the shapes of its file, before any compiler pass.
  const NetOutline& outline() const { return outline_; }
  const Graph& graph() const { return outline_.net.graph; }
  // For each layer, its blobs.
  const std::vector<std::vector<ParameterTable::Use>>& layer_blobs() const {
    return outline_.net.layer_blobs;
  }
  const std::vector<std::string>& notices() const { return outline_.net.notices; }
  bool has_loss() const;
  const HostLayers& host_layers() const { return host_layers_; }

  // The tops of that name, in the order of their layers. Throws Error if there is none.
  const std::vector<TopId>& TopsNamed(const std::string& name) const;
  // Returns the last top called `name` before `layer`, or else the first top of that name.
  TopId TopBefore(const std::string& name, int layer) const;
  // Returns the tops of earlier layers that the layers of `range` take.
  std::set<TopId> TopsTakenBy(LayerRange range) const;

  StoreFeed& stores() { return stores_; }
  Feed& feed() { return feed_; }
  BlobStore& blobs() { return blobs_; }
  DiffStore& diffs() { return diffs_; }

  // Builds the net again, for other shapes or other results. It fills in the options that belong to
  // the net. Throws Error.
  NetOutline Outline(BuildOptions options);

  // `observer` is shown each graph before it runs, unless the run only repeats a batch.
  void ObserveRuns(std::function<void(const Graph&)> observer) { observer_ = std::move(observer); }
  void AnnounceRun(const Graph& graph) const {
    if (observer_) observer_(graph);
  }

 private:
  Job& job_;
  int number_;
  NetDefinition definition_;
  StoreFeed stores_;
  HostLayers host_layers_;
  NetOutline outline_;
  std::map<std::string, std::vector<TopId>> tops_by_name_;
  Feed feed_;
  BlobStore blobs_;
  DiffStore diffs_;
  std::function<void(const Graph&)> observer_;
};

}  // namespace doppio
