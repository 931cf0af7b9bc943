#pragma once

#include "export/preprocessing.h"
#include "infer/commands.h"
#include "infer/deployment.h"

namespace doppio {

// The one input of a net that is given image files.
struct ImageInput {
  // The steps come from the net's data layer, else from the note of an exported net, else from the
  // request's flags. Throws Error, also for a flag that does not apply.
  static ImageInput Of(const Deployment& model, const PredictRequest& request);

  Preprocessing steps;
  int64_t batch_size = 0;  // 0 if any will do.
};

}  // namespace doppio
