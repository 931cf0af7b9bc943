#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "runtime/job.h"

namespace doppio::api {

// Lets a job's weights of one moment be used later. They are copied only if they change meanwhile.
class WeightKeeper {
 public:
  // The flat buffer; empty while the device still has it.
  using Moment = std::shared_ptr<std::vector<float>>;

  explicit WeightKeeper(Job& job) : job_(job) {}

  Moment Now();
  void BeforeChange();
  // For a change that only this rank makes.
  void BeforeEdit();
  // A collective. If any rank has edited its weights, all get those of rank 0.
  void ShareEdits();

  // Calls `work` while the device has the weights of that moment.
  void Revisit(const Moment& moment, const std::function<void()>& work);

 private:
  std::vector<float> ReadAll() const;

  Job& job_;
  std::weak_ptr<std::vector<float>> now_;
  bool edited_ = false;
};

}  // namespace doppio::api
