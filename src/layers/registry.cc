#include "layers/registry.h"

#include <glog/logging.h>

#include <map>
#include <utility>

#include "format/prototxt/layer_types.h"
#include "layers/unknown_type.h"

namespace doppio {
namespace {

std::map<std::string, LayerType>& Registry() {
  static std::map<std::string, LayerType> types;
  return types;
}

[[maybe_unused]] const LayerTypes kLentToFormat = KnownLayerTypes() = {
    .has = [](const std::string& type) { return FindLayerType(type) != nullptr; },
    .refuse = UnknownType};

}  // namespace

bool RegisterLayer(LayerType type) {
  const std::string name = type.name;
  CHECK(Registry().emplace(name, std::move(type)).second) << name << " is registered twice";
  return true;
}

const LayerType* FindLayerType(const std::string& name) {
  const auto found = Registry().find(name);
  return found == Registry().end() ? nullptr : &found->second;
}

std::vector<std::string> LayerTypeNames() {
  std::vector<std::string> names;
  for (const auto& [name, type] : Registry()) names.push_back(name);
  return names;
}

}  // namespace doppio
