#pragma once

#include <string>
#include <vector>

#include "import/download.h"

namespace doppio {

// A pretrained classifier that `caffe init` knows by name. It takes RGB images of 224x224 that are
// normalised as is usual for ImageNet.
struct NamedModel {
  std::string name;
  std::string deploy_net;  // A prototxt, whose layers have the names of the file's tensors.
  HubFile weights;
  std::string licence;
};

const std::vector<NamedModel>& NamedModels();

}  // namespace doppio
