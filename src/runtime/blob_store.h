#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "device/device.h"
#include "runtime/feed/tensor.h"

namespace doppio {

class Net;
class Segment;
struct Job;
struct SegmentRequest;

// The blobs that a net's passes have left for a program to read, write and go backward from.
// It holds the blobs on the cuts between segments. A Plan fuses the others away, so reading one of
// those cuts its segment there, and runs the first part again on the inputs, random numbers and
// weights that it had. No host layer goes forward twice. No method is a collective, and each may
// throw Error.
class BlobStore {
 public:
  // One pass over some layers.
  struct Pass {
    LayerRange layers;
    PassBlobs blobs;
    StepState state;
    std::shared_ptr<const DeviceBuffer> weights;           // The weights that the pass ran with.
    std::vector<std::shared_ptr<const Segment>> segments;  // They know the shapes of all tops.
    int64_t order = 0;                                     // A later pass has a greater number.
  };
  struct BackwardRequest {
    LayerRange layers;
    // Gradients to start from, by blob. A gradient given for a loss replaces its loss_weight.
    std::map<std::string, std::span<const float>> gradients;
    bool losses = true;  // Whether the other losses of those layers count.
    std::vector<std::string> wanted;
  };
  struct Gradients {
    std::map<std::string, StoredBlob> blobs;
    std::set<int> parameters;  // The parameters whose gradients lie in the device's buffer.
  };

  BlobStore(Job& job, Net& net) : job_(job), net_(net) {}

  bool empty() const { return passes_.empty(); }
  void Clear();
  void Keep(Pass pass);

  // Returns the named blobs. Each holds what a layer or the program wrote to it last, or zeros if
  // nothing has.
  std::map<std::string, StoredBlob> Read(const std::vector<std::string>& names);
  void Write(const std::string& name, Tensor values);
  // Takes back a Write.
  void Erase(const std::string& name) { written_.erase(name); }
  // Returns the shape that Read would give, without computing the blob. A list has all its room.
  const Shape& ShapeOf(const std::string& name) const;
  // Returns the tops of earlier layers that a pass over `layers` takes.
  TensorsByTop InputsOf(LayerRange layers);

  // Runs a backward pass over the kept passes, and skips layers that have not run. As in Caffe, the
  // gradient of a blob that changes in place starts at its last value among those layers, and ends
  // at its first.
  Gradients Backward(const BackwardRequest& request);

 private:
  Pass* PassOf(int layer) const { return empty() ? nullptr : passes_[layer].get(); }
  const Shape& ShapeOf(TopId top) const;
  TopId LastWritten(const std::string& name) const;
  // Returns the first layer of the segment that `layer` was part of in its last pass.
  int SegmentStart(int layer) const;
  // Returns the values of `tops`, and recomputes those that were fused away.
  TensorsByTop Find(const std::set<TopId>& tops);
  // Recomputes those of `tops` that `pass` lacks, and adds them to it.
  void Compute(Pass& pass, const std::set<TopId>& tops);
  // Returns the compiled segment, bound to the weights that `pass` ran with.
  std::shared_ptr<const Segment> Prepare(const Pass& pass, SegmentRequest& request);

  Job& job_;
  Net& net_;
  std::vector<std::shared_ptr<Pass>> passes_;  // For each layer, the last pass over it.
  std::map<std::string, Tensor> written_;
  int64_t kept_ = 0;
};

}  // namespace doppio
