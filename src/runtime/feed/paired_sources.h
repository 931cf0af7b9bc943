#pragma once

#include <map>
#include <string>

#include "data/sources/record_source.h"
#include "layers/build_net.h"

namespace doppio {

// One top of a data layer whose source is open.
struct SourceField {
  const DataSource* layer = nullptr;
  RecordSource* records = nullptr;
  int field = 0;
  bool per_rank = false;  // Whether the job's other ranks read other sources.
};

// Throws one Error for the data layers that belong together, such as those of images and of their
// targets, and would not stay in step. `fields` is keyed by the index in Graph::inputs. Returns a
// map from each layer that must crop and mirror with another layer's random draws to that other
// layer.
std::map<std::string, std::string> PairSources(const Graph& graph,
                                               const std::map<int, SourceField>& fields);

}  // namespace doppio
