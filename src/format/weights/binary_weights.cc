#include "format/weights/binary_weights.h"

#include <fmt/core.h>

#include <cstdint>
#include <string_view>

#include "base/utf8.h"
#include "caffe.pb.h"
#include "format/io/binary_proto.h"
#include "format/io/wire_format.h"
#include "format/prototxt/prototxt_limits.h"
#include "snapshot.pb.h"

namespace doppio {
namespace {

using caffe::LayerParameter;
using caffe::V0LayerParameter;
using caffe::V1LayerParameter;

// Caffe saves the Split layers that it inserts, too.
constexpr size_t kMaxStoredLayers = 2 * size_t{kMaxLayers};

// The numbers of a layer's fields in one generation of the format.
struct LayerForm {
  int name = 0;
  int blobs = 0;
  int v0_layer = 0;
};
constexpr LayerForm kCurrent{LayerParameter::kNameFieldNumber, LayerParameter::kBlobsFieldNumber};
constexpr LayerForm kV1{V1LayerParameter::kNameFieldNumber, V1LayerParameter::kBlobsFieldNumber,
                        V1LayerParameter::kLayerFieldNumber};
constexpr LayerForm kV0{V0LayerParameter::kNameFieldNumber, V0LayerParameter::kBlobsFieldNumber};

Error Unreadable(const InputFile& file) {
  return WrongKind(file, GuessKind(file.content), FileKind::kWeights);
}

// Calls visit(number, bytes) for each string and message in `message`, a part of `file`.
template <typename Visit>
void ForEachPart(const InputFile& file, std::string_view message, const Visit& visit) {
  if (!VisitParts(message, visit)) throw Unreadable(file);
}

void ReadLayer(const InputFile& file, std::string_view message, const LayerForm& form,
               LayerWeights& layer) {
  ForEachPart(file, message, [&](int number, std::string_view bytes) {
    if (number == form.name) layer.name = bytes;
    if (number == form.v0_layer) ReadLayer(file, bytes, kV0, layer);
    if (number != form.blobs) return;
    caffe::BlobProto proto;
    if (!proto.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) throw Unreadable(file);
    const std::string label =
        fmt::format("blob {} of layer \"{}\"", layer.blobs.size(), Printable(layer.name));
    layer.blobs.emplace_back(BlobFromProto(proto, file, label));
  });
}

}  // namespace

WeightsFile ReadBinaryWeights(const InputFile& file) {
  if (BinaryProtoKind(file.content) != FileKind::kWeights) throw Unreadable(file);
  WeightsFile weights;
  std::vector<LayerWeights>& layers = weights.layers;
  ForEachPart(file, file.content, [&](int number, std::string_view bytes) {
    if (number == proto::WeightsExtras::kClassNameFieldNumber) {
      weights.class_names.emplace_back(bytes);
    }
    const bool is_old = number == caffe::NetParameter::kLayersFieldNumber;
    if (!is_old && number != caffe::NetParameter::kLayerFieldNumber) return;
    if (layers.size() == kMaxStoredLayers) {
      throw file.Fault(fmt::format("it has more layers than the limit of {}", kMaxStoredLayers),
                       "check the program that wrote it");
    }
    ReadLayer(file, bytes, is_old ? kV1 : kCurrent, layers.emplace_back());
  });
  if (layers.empty()) throw Unreadable(file);
  return weights;
}

}  // namespace doppio
