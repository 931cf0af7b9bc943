#pragma once

#include <string>
#include <string_view>

#include "format/onnx/onnx_import.h"

namespace doppio {

// The first line of a prototxt that `caffe import` has written.
inline constexpr std::string_view kImportMark = "# Written by caffe import.";

struct ImportRequest {
  std::string model;
  std::string output;
  ImportOptions options;
};

// Writes an ONNX model as a prototxt and a .caffemodel. Throws Error.
void Import(const ImportRequest& request);

}  // namespace doppio
