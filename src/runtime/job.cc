#include "runtime/job.h"

#include <utility>

namespace doppio {

std::shared_ptr<const DeviceBuffer> Job::KeepWeights() {
  std::shared_ptr<DeviceBuffer> weights = kept_weights.lock();
  if (!weights) kept_weights = weights = std::make_shared<DeviceBuffer>();
  return weights;
}

void Job::BeforeWeightsChange() {
  ++weights_version;
  if (const std::shared_ptr<DeviceBuffer> weights = std::exchange(kept_weights, {}).lock()) {
    *weights = device.CopyOf(Space::kParameters, parameters.floats());
  }
}

}  // namespace doppio
