#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "device/device.h"
#include "runtime/tensor.h"

namespace doppio {

class Net;
class Segment;
struct Job;
struct SegmentRequest;

// The blobs that a net's passes have left for a program to read, write and go backward from.
// It holds those on cuts. A Plan fuses the others away, so to read one cuts its segment there, and
// runs the first part again on the inputs, random numbers and weights that it had. No host layer
// goes forward twice. No method is a collective, and each may throw Error.
class BlobStore {
 public:
  // One pass over some layers.
  struct Pass {
    LayerRange layers;
    PassBlobs blobs;
    StepState state;
    std::shared_ptr<const DeviceBuffer> weights;  // As Job::KeepWeights gives them.
    int64_t order = 0;                            // Later passes have greater ones.
  };
  struct BackwardRequest {
    LayerRange layers;
    // By blob. That of a loss takes the place of its loss_weight.
    std::map<std::string, std::span<const float>> gradients;
    bool losses = true;  // Whether the other losses of those layers count.
    std::vector<std::string> wanted;
  };
  struct Gradients {
    std::map<std::string, StoredBlob> blobs;
    std::set<int> parameters;  // Those whose gradients lie in the device's buffer.
  };

  BlobStore(Job& job, Net& net) : job_(job), net_(net) {}

  bool empty() const { return passes_.empty(); }
  void Clear();
  void Keep(Pass pass);

  // What the last layer to write each of them left, or the program since; else zeros.
  std::map<std::string, StoredBlob> Read(const std::vector<std::string>& names);
  void Write(const std::string& name, Tensor values);
  // What a pass over those layers starts from.
  TensorsByTop InputsOf(LayerRange layers);

  // Layers that have not run are passed over. As in Caffe, the gradient of a blob that changes in
  // place starts at its last value among those layers, and ends at its first.
  Gradients Backward(const BackwardRequest& request);

 private:
  Pass* PassOf(int layer) const { return empty() ? nullptr : passes_[layer].get(); }
  TopId LastWritten(const std::string& name) const;
  // The first of the layers that are in one segment with this one, in its pass.
  int SegmentStart(int layer) const;
  // The values of those tops.
  TensorsByTop Find(const std::set<TopId>& tops);
  // Has the pass hold those tops.
  void Compute(Pass& pass, const std::set<TopId>& tops);
  // The segment, bound to the weights of the pass.
  std::shared_ptr<const Segment> Prepare(const Pass& pass, SegmentRequest& request);

  Job& job_;
  Net& net_;
  std::vector<std::shared_ptr<Pass>> passes_;  // The last one over each layer.
  std::map<std::string, Tensor> written_;
  int64_t kept_ = 0;
};

}  // namespace doppio
