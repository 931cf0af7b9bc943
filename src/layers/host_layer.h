#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/error.h"
#include "base/shape.h"
#include "doppio/host_layer.h"

namespace caffe {
class LayerParameter;
}

namespace doppio {

class LayerBuilder;

// A failure of the program's own code. It leaves the job between two steps, so the job can go on.
class ProgramFault : public Error {
 public:
  explicit ProgramFault(const Error& error) : Error(error) {}
};

// One host layer of one net: the program's object, and the blobs that it works on. Each method
// turns what the object throws, and blobs that it leaves unsound, into an Error of the layer.
class HostLayerInstance {
 public:
  // Calls Setup and Reshape, on zeros.
  HostLayerInstance(std::unique_ptr<api::HostLayer> object, LayerOrigin origin,
                    const api::HostLayerSettings& settings, const std::vector<Shape>& bottoms,
                    int tops);

  bool is_random() const { return object_->IsRandom(); }
  api::HostBlobs& blobs() { return blobs_; }

  // Returns the shapes of the tops for these bottoms. Unless the bottoms have them already, that
  // calls Reshape, on zeros, and leaves the blobs of the last Forward as they are.
  std::vector<Shape> TopShapesFor(const std::vector<Shape>& bottoms);
  // Calls Reshape and Forward. Requires: the bottoms and the parameters are filled in.
  void Forward();
  // Requires: the gradients of the tops are filled in.
  void Backward(const std::vector<bool>& propagate_down);

 private:
  // Makes the call, and then checks the blobs that it was given.
  void Call(const char* method, const api::HostBlobs& blobs,
            const std::function<void()>& call) const;

  std::unique_ptr<api::HostLayer> object_;
  LayerOrigin origin_;
  api::HostBlobs blobs_;
  size_t bottoms_;
  size_t tops_;
};

// Builds a layer whose object `make` gives. Its node only stands for it: whoever runs the net cuts
// it there, and calls the object between two Plans.
void BuildHostLayer(const caffe::LayerParameter& layer, LayerBuilder& b,
                    const std::function<std::unique_ptr<api::HostLayer>()>& make);

}  // namespace doppio
