#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "api/session_impl.h"
#include "doppio/net.h"
#include "train/caller_inputs.h"
#include "train/forward_pass.h"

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
  std::vector<Blob> Parameters(const std::string& layer) const;
  void Flush();

 private:
  std::shared_ptr<void> owner_;
  OpenJob& job_;
  doppio::Net& net_;
  CallerInputs& inputs_;
  BatchFiles& files_;
  std::map<const CompiledNet*, ForwardPass> passes_;
};

}  // namespace doppio::api
