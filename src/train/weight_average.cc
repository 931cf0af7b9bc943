#include "train/weight_average.h"

#include <algorithm>

#include "caffe.pb.h"

namespace doppio {

float AverageShareAt(const caffe::SolverParameter& solver, int iteration) {
  if (iteration == 0) return 1;
  const double t = iteration;
  const double decay = solver.ema_decay();
  return static_cast<float>(1 -
                            (solver.ema_warmup() ? std::min(decay, (1 + t) / (10 + t)) : decay));
}

void AverageInUse::SetAside() {
  const int64_t end =
      solver_.parameters > 0 ? job_.parameters[solver_.parameters - 1].range.end() : 0;
  training_weights_ = job_.device.Read(Space::kParameters, {0, end});
}

// It goes blob by blob, so that no further copy of them all is needed.
void AverageInUse::Install() {
  job_.BeforeWeightsChange();
  for (int index = 0; index < solver_.parameters; ++index) {
    const auto [begin, count] = job_.parameters[index].range;
    job_.device.Write(
        Space::kParameters, begin,
        job_.device.Read(Space::kHistory, {AverageOffset(job_, solver_) + begin, count}));
  }
}

void AverageInUse::Uninstall() {
  job_.BeforeWeightsChange();
  ++job_.learned_version;
  job_.device.Write(Space::kParameters, 0, training_weights_);
}

}  // namespace doppio
