#include "graph/parameters.h"

#include <utility>

namespace doppio {

Range ParameterTable::Reserve(int64_t count) {
  return {std::exchange(floats_, RoundUp(floats_ + count, kAlignment)), count};
}

Range ParameterTable::ReserveState(const std::string& key, int64_t count) {
  const auto [state, is_new] = states_.try_emplace(key);
  if (is_new) state->second = Reserve(count);
  return state->second;
}

int ParameterTable::Add(Parameter parameter) {
  parameter.range = Reserve(parameter.shape.Count());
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
