#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/net.h"

// Checks that a job's stores belong to it and to each other. None is a collective.
namespace doppio {

struct SourceSettings {
  std::string path;  // As the file has it. It is empty unless the layer reads a store or a list.
  int64_t batch_size = 0;
};
SourceSettings SourceSettingsOf(const caffe::LayerParameter& layer);

// Throws Error if a source with %# was split for more than `ranks` ranks, so that no rank would
// read some of its parts.
void RequireAllShards(const NetDefinition& definition, int rank, int ranks);

// A store that has the names of its classes beside it.
struct NamedStore {
  LayerOrigin layer;
  std::string path;
  std::vector<std::string> classes;
};

// The store that names the classes of all the net's classifiers. A net with several tasks has none.
std::optional<NamedStore> StoreOfAllLabels(const Net& net, int ranks);

// Throws Error if two stores whose labels meet the scores of one layer, in one net or in several,
// give a label different names.
void RequireSameClasses(const std::vector<const Net*>& nets, int rank, int ranks);

}  // namespace doppio
