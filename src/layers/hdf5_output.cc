#include "layers/hdf5_output.h"

#include "graph/ops/host.h"
#include "layers/layer_builder.h"

namespace doppio {
namespace {

// HDF5Output: hands each batch of its two bottoms to a file.
void BuildHDF5Output(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const std::string& file_name = layer.hdf5_output_param().file_name();
  b.ExpectBlobs(2, 0);
  if (file_name.empty()) {
    throw b.ErrorAt("file_name", "file_name is missing", "set it, e.g. file_name: \"out.h5\"");
  }
  for (const int i : {0, 1}) {
    const Shape shape = b.shape(b.bottom(i));
    if (shape.rank() == 0) throw b.BadBottom(i, "but its first axis must count the samples");
    if (shape[0] != b.shape(b.bottom(0))[0]) {
      throw b.BadBottom(i, fmt::format("but {}; their first axes must agree", b.DescribeBottom(0)));
    }
  }
  b.EmitMany(ops::Host{.forward = Hdf5Output{b.unique_name(), b.OriginAt("file_name"), file_name}},
             b.bottoms(), {});
}
DOPPIO_REGISTER_LAYER(HDF5Output, "hdf5_output_param");

}  // namespace

const Hdf5Output* Hdf5Output::Of(const Node& node) {
  const auto* host = node.As<ops::Host>();
  return host != nullptr ? host->forward.target<Hdf5Output>() : nullptr;
}

}  // namespace doppio
