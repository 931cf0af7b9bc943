#include "api/weight_keeper.h"

#include <utility>

#include "runtime/parameter_values.h"

namespace doppio::api {

WeightKeeper::Moment WeightKeeper::Now() {
  Moment moment = now_.lock();
  if (!moment) now_ = moment = std::make_shared<std::vector<float>>();
  return moment;
}

void WeightKeeper::BeforeChange() {
  if (const Moment moment = std::exchange(now_, {}).lock()) *moment = ReadAll();
}

void WeightKeeper::BeforeEdit() {
  BeforeChange();
  edited_ = true;
}

void WeightKeeper::ShareEdits() {
  double editors = std::exchange(edited_, false) ? 1 : 0;
  if (job_.team.size() == 1) return;
  job_.team.Sum({&editors, 1});
  if (editors == 0) return;
  BeforeChange();
  std::vector<float> values = ReadAll();
  ShareWithAllRanks(job_, Space::kParameters, values);
}

void WeightKeeper::Revisit(const Moment& moment, const std::function<void()>& work) {
  if (moment->empty()) {
    work();
    return;
  }
  const std::vector<float> present = ReadAll();
  job_.device.Write(Space::kParameters, 0, *moment);
  try {
    work();
  } catch (...) {
    job_.device.Write(Space::kParameters, 0, present);
    throw;
  }
  job_.device.Write(Space::kParameters, 0, present);
}

std::vector<float> WeightKeeper::ReadAll() const {
  return job_.device.Read(Space::kParameters, {0, job_.parameters.floats()});
}

}  // namespace doppio::api
