#include "format/weights/weights_writer.h"

#include <glog/logging.h>

#include <algorithm>
#include <utility>

#include "caffe.pb.h"
#include "format/io/binary_proto.h"
#include "format/io/wire_message.h"
#include "format/weights/hdf5_weights.h"
#include "snapshot.pb.h"

namespace doppio {
namespace {

WireMessage WireOfWeights(const WeightsToWrite& weights) {
  caffe::NetParameter net = weights.net;
  std::vector<WireMessage> layers;
  for (int i = 0; i < net.layer_size(); ++i) {
    caffe::LayerParameter& layer = *net.mutable_layer(i);
    layer.clear_blobs();
    std::vector<WireMessage> blobs;
    for (const std::optional<BlobSource>& blob : weights.layers[i].blobs) {
      CHECK(blob.has_value()) << "a blob of layer " << layer.name() << " is absent";
      blobs.emplace_back(*blob);
    }
    layers.emplace_back(layer, caffe::LayerParameter::kBlobsFieldNumber, std::move(blobs));
  }
  net.clear_layer();
  WireMessage wire(net, caffe::NetParameter::kLayerFieldNumber, std::move(layers));
  proto::WeightsExtras extras;
  for (const std::string& name : weights.class_names) extras.add_class_name(name);
  wire.AppendBytes(extras.SerializeAsString());
  return wire;
}

// HDF5 files are built in memory, a blob at a time.
FileNeed MeasureHdf5Weights(const WeightsToWrite& weights) {
  constexpr int64_t kGroupBytes = 1024;
  int64_t bytes = 8 * kGroupBytes;
  int64_t largest = 0;
  for (const auto& [name, blobs] : weights.layers) {
    bytes += kGroupBytes * (1 + std::ranges::count(name, '/')) + 2 * std::ssize(name);
    for (const std::optional<BlobSource>& blob : blobs) {
      const int64_t own = blob ? blob->BytesInHdf5() : 0;
      bytes += own;
      largest = std::max(largest, own);
    }
  }
  for (const std::string& name : weights.class_names) bytes += std::ssize(name) + 1;
  return {.disk = bytes, .memory = bytes + largest};
}

}  // namespace

WeightsToWrite WeightsToWrite::Of(const caffe::NetParameter& net,
                                  const std::vector<LayerWeights>& layers) {
  WeightsToWrite weights{net};
  for (const auto& [name, blobs] : layers) {
    Layer& layer = weights.layers.emplace_back(Layer{name});
    for (const std::optional<StoredBlob>& blob : blobs) {
      layer.blobs.push_back(blob ? std::optional(BlobSource::Of(*blob)) : std::nullopt);
    }
  }
  return weights;
}

FileNeed MeasureWeights(const WeightsToWrite& weights, const std::string& path) {
  CHECK_EQ(weights.net.layer_size(), std::ssize(weights.layers));
  if (weights.as_hdf5 || HasHdf5Suffix(path)) {
    RequireDistinctNames(weights, path);
    return MeasureHdf5Weights(weights);
  }
  const size_t bytes = kSealBytes + WireOfWeights(weights).bytes();
  RequireFitsBinaryProto(bytes, path);
  return {.disk = static_cast<int64_t>(bytes)};
}

uint32_t WriteWeights(const WeightsToWrite& weights, DraftFile& file) {
  const FileNeed need = MeasureWeights(weights, file.path());
  const bool is_hdf5 = weights.as_hdf5 || HasHdf5Suffix(file.path());
  SealWriter sealed(file, is_hdf5);
  if (is_hdf5) {
    const std::string image = [&] {
      Hdf5Writer writer(file.path(), need.disk);
      AddWeights(weights, writer);
      return writer.Finish();
    }();
    sealed.Append(TrimHdf5(image));
  } else {
    WireOfWeights(weights).WriteTo(sealed);
  }
  return sealed.Finish(kWeightsVersion);
}

void SaveWeights(const WeightsToWrite& weights, const std::string& path) {
  DraftFile file(path);
  WriteWeights(weights, file);
  file.Publish();
}

}  // namespace doppio
