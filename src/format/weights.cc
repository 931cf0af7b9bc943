#include "format/weights.h"

#include <glog/logging.h>

#include <utility>

#include "caffe.pb.h"
#include "format/binary_proto.h"
#include "format/binary_weights.h"
#include "format/hdf5_weights.h"
#include "format/hdf5_writer.h"
#include "format/seal.h"

namespace doppio {
namespace {

std::string EncodeBinaryWeights(const std::string& path, caffe::NetParameter net,
                                std::vector<LayerWeights> layers) {
  for (int i = 0; i < net.layer_size(); ++i) {
    caffe::LayerParameter& layer = *net.mutable_layer(i);
    layer.clear_blobs();
    for (std::optional<StoredBlob>& blob : layers[i].blobs) {
      CHECK(blob.has_value()) << "a blob of layer " << layer.name() << " is absent";
      *layer.add_blobs() = BlobToProto(*blob, path);
      blob.reset();  // So that the values are in memory twice at most.
    }
  }
  std::string content(kSealBytes, '\0');
  AppendBinaryProto(net, path, content);
  return content;
}

std::vector<LayerWeights> Decode(InputFile& file) {
  return IsHdf5(file.content) ? ReadHdf5Weights(file) : ReadBinaryWeights(file);
}

}  // namespace

std::vector<LayerWeights> ReadWeights(const std::string& path) {
  InputFile file = ReadInputFile(path);
  CheckSeal(file);
  return Decode(file);
}

std::optional<uint32_t> CheckWeights(const std::string& path) {
  InputFile file = ReadInputFile(path);
  if (const std::optional<Seal> seal = CheckSeal(file)) return seal->checksum;
  Decode(file);
  return std::nullopt;
}

std::string EncodeWeights(const std::string& path, caffe::NetParameter net,
                          std::vector<LayerWeights> layers) {
  CHECK_EQ(net.layer_size(), std::ssize(layers));
  std::string content = HasHdf5Suffix(path)
                            ? EncodeHdf5Weights(path, layers)
                            : EncodeBinaryWeights(path, std::move(net), std::move(layers));
  AddSeal(content);
  return content;
}

}  // namespace doppio
