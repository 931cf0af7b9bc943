#include "layers/registry.h"

#include <glog/logging.h>

#include <map>
#include <utility>

#include "layers/unknown_type.h"

namespace doppio {
namespace {

std::map<std::string, LayerType>& Registry() {
  static std::map<std::string, LayerType> types;
  return types;
}

LayerFlags DeclaredFlags(const std::string& name) {
  const LayerType* type = FindLayerType(name);
  return type != nullptr ? type->flags : LayerFlags::kNone;
}

[[maybe_unused]] const LayerTypes kLentToFormat = KnownLayerTypes() = {
    .has = [](const std::string& type) { return FindLayerType(type) != nullptr; },
    .flags = DeclaredFlags,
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
