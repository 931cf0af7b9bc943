#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "api/last_batch.h"
#include "api/session_impl.h"
#include "doppio/net.h"
#include "runtime/caller_inputs.h"
#include "runtime/forward_pass.h"

namespace doppio::api {

// One net of a job, and what feeds and records it.
class Net::Impl {
 public:
  // `owner` keeps the others alive, unless a solver does.
  Impl(OpenJob& job, doppio::Net& net, CallerInputs& inputs, BatchFiles& files,
       std::shared_ptr<void> owner = nullptr);

  const caffe::NetParameter& layers() const { return net_.definition().net; }
  CallerInputs& inputs() { return inputs_; }

  std::map<std::string, Blob> Forward(std::vector<std::string> blobs);
  void Flush();

  // Tells whether to keep a run of a solver. The batches of Forward are always kept.
  void KeepIf(std::function<bool(const CompiledNet&)> wanted) { wanted_ = std::move(wanted); }
  LastBatch& last_batch() { return last_batch_; }
  OpenJob& job() { return job_; }
  const doppio::Net& net() const { return net_; }
  // For the inputs' present shapes.
  NetOutline Outline() { return net_.Outline({.input_shapes = inputs_.changed_shapes()}); }
  // Throws Error if there is no such layer.
  const std::vector<ParameterTable::Use>& BlobsOf(const std::string& layer) const;

 private:
  void AfterRun(const CompiledNet& net, const StepState* state,
                std::span<const void* const> inputs);

  std::shared_ptr<void> owner_;
  OpenJob& job_;
  doppio::Net& net_;
  CallerInputs& inputs_;
  BatchFiles& files_;
  std::map<const CompiledNet*, ForwardPass> passes_;
  LastBatch last_batch_;
  std::function<bool(const CompiledNet&)> wanted_;
  bool in_forward_ = false;
};

}  // namespace doppio::api
