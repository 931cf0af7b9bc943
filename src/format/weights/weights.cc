#include "format/weights/weights.h"

#include "format/io/file_kind.h"
#include "format/io/seal.h"
#include "format/onnx/onnx_import.h"
#include "format/weights/binary_weights.h"
#include "format/weights/hdf5_weights.h"
#include "format/weights/safetensors.h"

namespace doppio {
namespace {

WeightsFile Decode(InputFile& file) {
  if (IsSafetensors(file.content)) return {ReadSafetensors(file)};
  if (IsOnnx(file.content)) {
    return {ImportOnnx(file, {.free_side = kUsualImageSide, .stock_layers = false}).weights};
  }
  return IsHdf5(file.content) ? ReadHdf5Weights(file) : ReadBinaryWeights(file);
}

}  // namespace

WeightsFile ReadWeightsFile(const std::string& path) {
  InputFile file = ReadInputFile(path);
  CheckSeal(file);
  WeightsFile weights = Decode(file);
  weights.checksum = ChecksumOf(file.content);
  return weights;
}

std::vector<LayerWeights> ReadWeights(const std::string& path) {
  return ReadWeightsFile(path).layers;
}

std::optional<uint32_t> CheckWeights(const std::string& path) {
  InputFile file = ReadInputFile(path);
  if (const std::optional<Seal> seal = CheckSeal(file)) return seal->checksum;
  Decode(file);
  return std::nullopt;
}

}  // namespace doppio
