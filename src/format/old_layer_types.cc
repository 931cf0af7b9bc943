#include "format/old_layer_types.h"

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

}  // namespace doppio
