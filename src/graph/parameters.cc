#include "graph/parameters.h"

#include <utility>

namespace doppio {

int ParameterTable::Add(Parameter parameter) {
  parameter.range = {.begin = floats_, .count = parameter.shape.Count()};
  floats_ = RoundUp(parameter.range.end(), kAlignment);
  parameters_.push_back(std::move(parameter));
  return size() - 1;
}

void ParameterTable::SetBlobsOf(const std::string& layer, std::vector<Use> blobs) {
  blobs_of_layer_.emplace(layer, std::move(blobs));
}

const std::vector<ParameterTable::Use>* ParameterTable::BlobsOf(const std::string& layer) const {
  const auto found = blobs_of_layer_.find(layer);
  return found == blobs_of_layer_.end() ? nullptr : &found->second;
}

}  // namespace doppio
