#include "format/weights.h"

#include <glog/logging.h>

#include "caffe.pb.h"
#include "format/atomic_file.h"
#include "format/binary_proto.h"
#include "format/binary_weights.h"
#include "format/hdf5_weights.h"
#include "format/hdf5_writer.h"

namespace doppio {
namespace {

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
