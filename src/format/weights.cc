#include "format/weights.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <utility>

#include "caffe.pb.h"
#include "format/atomic_file.h"
#include "format/binary_proto.h"
#include "format/hdf5_weights.h"
#include "format/hdf5_writer.h"
#include "format/text_scanner.h"

namespace doppio {
namespace {

std::vector<LayerWeights> ReadBinaryWeights(const InputFile& file) {
  caffe::NetParameter net;
  ParseBinaryProto(file, FileKind::kWeights, net);
  if (!net.layers().empty()) {
    throw file.Fault(
        "the weights are in the old `layers` form (V0 or V1), which is not supported yet",
        "convert them with BVLC Caffe's upgrade_net_proto_binary");
  }
  if (net.layer().empty()) throw WrongKind(file, GuessKind(file.content), FileKind::kWeights);

  std::vector<LayerWeights> layers;
  for (caffe::LayerParameter& layer : *net.mutable_layer()) {
    LayerWeights& weights = layers.emplace_back(LayerWeights{.name = layer.name()});
    for (int i = 0; i < layer.blobs_size(); ++i) {
      const std::string label = fmt::format("blob {} of layer \"{}\"", i, Printable(layer.name()));
      // Moved out, so that its memory is free before the next blob is copied.
      const caffe::BlobProto proto = std::move(*layer.mutable_blobs(i));
      weights.blobs.emplace_back(BlobFromProto(proto, file, label));
    }
  }
  return layers;
}

void WriteBinaryWeights(const std::string& path, caffe::NetParameter net,
                        const std::vector<LayerWeights>& layers) {
  for (int i = 0; i < net.layer_size(); ++i) {
    caffe::LayerParameter& layer = *net.mutable_layer(i);
    layer.clear_blobs();
    for (const std::optional<StoredBlob>& blob : layers[i].blobs) {
      CHECK(blob.has_value()) << "a blob of layer " << layer.name() << " is absent";
      *layer.add_blobs() = BlobToProto(*blob, path);
    }
  }
  std::string content;
  AppendBinaryProto(net, path, content);
  WriteFileAtomically(path, content);
}

}  // namespace

std::vector<LayerWeights> ReadWeights(const std::string& path) {
  InputFile file = ReadInputFile(path);
  return IsHdf5(file.content) ? ReadHdf5Weights(file) : ReadBinaryWeights(file);
}

void WriteWeights(const std::string& path, const caffe::NetParameter& net,
                  const std::vector<LayerWeights>& layers) {
  CHECK_EQ(net.layer_size(), std::ssize(layers));
  if (HasHdf5Suffix(path)) {
    WriteHdf5Weights(path, layers);
  } else {
    WriteBinaryWeights(path, net, layers);
  }
}

}  // namespace doppio
