#pragma once

#include <map>
#include <string>

#include "export/deploy_net.h"

namespace doppio {

struct OnnxOptions {
  bool crops = true;  // Images come in their resized shape, and the model pads and crops them.
  std::string description;
  std::map<std::string, std::string> properties;
};

// The bytes of an ONNX model whose inputs have a free first axis. Requires: the net has its
// weights. Throws Error.
std::string ToOnnx(const DeployNet& deploy, const OnnxOptions& options);
// Whether the file at `path` is such a model, by its producer's name.
bool IsExportedOnnx(const std::string& path);

}  // namespace doppio
