// A layer type from outside the library. A test program that wants it lists this file itself: the
// linker would drop it from an archive.

#include "graph/ops/host.h"
#include "layers/layer_builder.h"

namespace doppio::test {
namespace {

using Inputs = std::span<const std::span<const float>>;
using Outputs = std::span<const std::span<float>>;

// Polar: (radius, angle) -> (radius cos(angle), radius sin(angle)).
void BuildPolar(const caffe::LayerParameter& /*layer*/, LayerBuilder& b) {
  b.ExpectBlobs(2, 2);
  const auto forward = [](Inputs in, Outputs out) {
    for (size_t i = 0; i < in[0].size(); ++i) {
      out[0][i] = in[0][i] * std::cos(in[1][i]);
      out[1][i] = in[0][i] * std::sin(in[1][i]);
    }
  };
  const auto backward = [](Inputs in, Outputs out) {
    for (size_t i = 0; i < in[0].size(); ++i) {
      const float cos = std::cos(in[1][i]);
      const float sin = std::sin(in[1][i]);
      out[0][i] = in[2][i] * cos + in[3][i] * sin;
      out[1][i] = in[0][i] * (in[3][i] * cos - in[2][i] * sin);
    }
  };
  const TensorSpec spec{b.shape(b.bottom(0))};
  const std::vector<ValueId> tops =
      b.EmitMany(ops::Host{forward, backward}, b.bottoms(), {spec, spec});
  for (const int i : {0, 1}) b.SetTop(i, tops[i]);
}
DOPPIO_REGISTER_LAYER(Polar);

}  // namespace
}  // namespace doppio::test
