#pragma once

#include "export/onnx_builder.h"
#include "graph/ops/resampling.h"

namespace doppio {

// Writes a Resample of `x` as ONNX's Pad or Resize where one does just the same, and otherwise as
// a Gather along each axis. Returns the result's name.
OnnxBuilder::Name TranslateResample(const ops::Resample& op, const OnnxBuilder::Name& x,
                                    OnnxBuilder& onnx);

}  // namespace doppio
