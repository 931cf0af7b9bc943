#include "format/prototxt/net_definition.h"

#include <fmt/core.h>

#include "base/error.h"
#include "format/prototxt/net_upgrade.h"
#include "format/prototxt/old_layers.h"
#include "format/prototxt/prototxt.h"

namespace doppio {
namespace {

void RequireLayers(const NetDefinition& definition) {
  if (definition.net.layer().empty()) {
    throw Error(definition.origin.Where(), "the net has no layers",
                "check that this is the right file, and that it is whole");
  }
}

}  // namespace

NetDefinition NetOfFile(const InputFile& file) {
  NetDefinition definition;
  definition.origin = ParsePrototxt(file, definition.net, &definition.notices);
  UpgradeNet(definition);
  RequireLayers(definition);
  return definition;
}

NetDefinition ReadNet(const std::string& path, const std::string& where) {
  return NetOfFile(ReadPrototxtFile(path, where));
}

NetDefinition InlineNet(const caffe::NetParameter& net, const TextOrigin& origin) {
  NetDefinition definition{.net = net, .origin = origin};
  UpgradeLayers(definition);
  for (const char* field : {"input", "input_shape", "input_dim"}) {
    if (!origin.Has(field)) continue;
    throw Error(origin.Where(field),
                fmt::format("{} has no effect in a net written inside the solver", field),
                "use a layer of type \"Input\"");
  }
  RequireLayers(definition);
  return definition;
}

}  // namespace doppio
