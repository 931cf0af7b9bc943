#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/shape.h"
#include "caffe.pb.h"
#include "format/io/input_file.h"
#include "format/weights/weights.h"

namespace doppio {

inline constexpr int64_t kUsualImageSide = 224;

struct ImportOptions {
  std::map<std::string, Shape> input_shapes;  // By name. They replace the model's own.
  int64_t free_side = 0;  // For a height or a width that the model leaves open. 0 refuses those.
  // Whether to keep to the layers and fields of BVLC Caffe 1.0 wherever they can do the work. That
  // takes more layers. Those with learnable weights have the same names either way.
  bool stock_layers = true;
};

// A deploy net whose first axis is free everywhere.
struct ImportedNet {
  caffe::NetParameter net;
  std::vector<LayerWeights> weights;  // One for each layer.
  std::vector<std::string> outputs;
};

// Translates the ONNX model in `file`. It reads external data only from within the file's folder.
// Throws Error, which names all operators that it does not know.
ImportedNet ImportOnnx(const InputFile& file, const ImportOptions& options);

}  // namespace doppio
