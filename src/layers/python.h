#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace caffe {
class LayerParameter;
}

// The layer type "Python". Each call of such a layer is a request to the package's
// _layer_driver.py, which describes the messages.
namespace doppio {

using PythonRequest = std::vector<std::string_view>;
using PythonReply = std::vector<std::string>;
using PythonInterpreter = std::function<PythonReply(const PythonRequest&)>;

// Throws Error if a Python layer names no module or no class. That is all that can be checked
// without running its code.
void RequirePythonNames(const caffe::LayerParameter& layer, const LayerOrigin& origin);

// Makes later layers run in the interpreter that has loaded the library. Without this call, they
// run in a child process.
void UsePythonInterpreter(PythonInterpreter interpreter);

}  // namespace doppio
