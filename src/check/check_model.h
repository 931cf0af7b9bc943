#pragma once

#include <map>
#include <string>

#include "base/shape.h"
#include "runtime/net_choice.h"

namespace doppio {

struct ModelCheck {
  ModelRequest model;
  std::map<std::string, Shape> input_shapes;
  bool json = false;
};
// Prints the net's shapes, parameters, FLOPs and memory. It allocates nothing on the device.
void CheckModel(Job& job, const ModelCheck& request);

}  // namespace doppio
