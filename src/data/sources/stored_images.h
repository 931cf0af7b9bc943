#pragma once

#include <cstdint>

#include "base/error.h"

namespace caffe {
class LayerParameter;
}

namespace doppio {

// The images of a data layer, before its transform_param.
struct StoredImages {
  int64_t channels = 0;
  int64_t height = 0;  // `height` and `width` are both 0 if the sizes differ.
  int64_t width = 0;
  bool is_float = false;
};

// Looks at the first few images of a Data or an ImageData layer. Throws Error.
StoredImages SurveyImages(const caffe::LayerParameter& layer, const LayerOrigin& origin);

}  // namespace doppio
