#include "format/prototxt/old_layer_types.h"

#include <string_view>
#include <utility>

#include "base/text.h"
#include "caffe.pb.h"

namespace doppio {

std::string CurrentLayerType(const std::string& type) {
  if (caffe::V1LayerParameter::LayerType_descriptor()->FindValueByName(type) == nullptr)
    return type;
  constexpr std::pair<std::string_view, std::string_view> kIrregular[] = {
      {"ABSVAL", "AbsVal"},
      {"ARGMAX", "ArgMax"},
      {"BNLL", "BNLL"},
      {"HDF5_DATA", "HDF5Data"},
      {"HDF5_OUTPUT", "HDF5Output"},
      {"LRN", "LRN"},
      {"MVN", "MVN"},
      {"RELU", "ReLU"},
      {"SOFTMAX_LOSS", "SoftmaxWithLoss"},
      {"TANH", "TanH"},
  };
  for (const auto& [old_name, name] : kIrregular) {
    if (type == old_name) return std::string(name);
  }
  std::string name;
  for (const std::string& word : Split(type, '_')) {
    name += word[0];
    for (const char c : word.substr(1)) name += c >= 'A' ? static_cast<char>(c - 'A' + 'a') : c;
  }
  return name;
}

std::string CurrentV0LayerType(const std::string& type) {
  if (type == "conv") return "Convolution";
  if (type == "pool") return "Pooling";
  if (type == "innerproduct") return "InnerProduct";
  if (type == "images") return "ImageData";
  std::string v1_name;
  for (const char c : type) v1_name += c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  caffe::V1LayerParameter::LayerType value{};
  const bool is_known = caffe::V1LayerParameter::LayerType_Parse(v1_name, &value) &&
                        value != caffe::V1LayerParameter::NONE;
  return is_known ? CurrentLayerType(v1_name) : "";
}

}  // namespace doppio
