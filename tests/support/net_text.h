#pragma once

#include <string>

#include "base/shape.h"

// Each function gives one layer as one line of prototxt, to be joined with +. Lists of blobs are
// separated by spaces. A layer is named after its first top, or "TOP/TYPE" if it works in place.
namespace doppio::test {

// With this line the Inputs have gradients too.
inline constexpr const char* kForceBackward = "force_backward: true\n";

std::string Layer(const std::string& type, const std::string& bottoms, const std::string& tops,
                  const std::string& fields = "");
std::string Input(const std::string& top, const Shape& shape);

// `settings` go in the layer's own block, and `fields` beside it.
std::string Conv(const std::string& bottoms, const std::string& tops, const std::string& settings,
                 const std::string& fields = "");
std::string Dense(const std::string& bottom, const std::string& top, int outputs,
                  const std::string& fields = "");
std::string Pool(const std::string& bottom, const std::string& top, const std::string& settings);
// In place.
std::string Relu(const std::string& blob);

// Adds to the loss the dot product of `blob` and parameter "probe_BLOB:0", which therefore is the
// blob's gradient.
std::string Probe(const std::string& blob);

}  // namespace doppio::test
