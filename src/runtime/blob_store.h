#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/kept_pass.h"

namespace doppio {

class GradientRoute;

// The blobs that a net's forward passes have left for a program to read and write.
// It holds the blobs on the cuts between segments. A Plan fuses the others away, so reading one of
// those cuts its segment there, and runs the first part again on the inputs, random numbers and
// weights that it had. No method is a collective, and each may throw Error.
class BlobStore {
 public:
  BlobStore(Job& job, Net& net);

  bool empty() const { return is_empty_; }
  void Clear();
  void Keep(KeptPass pass);
  const KeptPasses& passes() const { return passes_; }

  // Returns the named blobs. Each holds what a layer or the program wrote to it last, or zeros if
  // nothing has.
  std::map<std::string, StoredBlob> Read(const std::vector<std::string>& names);
  StoredBlob Read(TopId top);
  // Writing the values that a blob is known to hold changes nothing.
  void Write(const std::string& name, Tensor values);
  // Takes back a Write.
  void Erase(const std::string& name) { written_.erase(name); }
  // These return the shape that Read would give, without computing the blob. A list has all its
  // room.
  const Shape& ShapeOf(const std::string& name) const;
  const Shape& ShapeOf(TopId top) const;
  // Lets all shapes follow those that the program has given to inputs and to the tops of data
  // layers. If that changes any, the passes are forgotten.
  void Reshape();

  // Returns the tops of earlier layers that a pass over `layers` takes.
  TensorsByTop InputsOf(LayerRange layers);
  // Returns the passes that a backward pass along `route` sees in Caffe, where a layer reads its
  // bottoms and its weights as they are then. A layer for which those have changed since it ran,
  // or which has not run, gets a pass of its own.
  KeptPasses PassesAsEdited(LayerRange layers, const GradientRoute& route);

 private:
  TopId LastWritten(const std::string& name) const;
  // Returns the values of `tops`, and recomputes those that were fused away.
  TensorsByTop Find(const std::set<TopId>& tops);
  // Returns what the program or a later pass has written over a top since the layer `taker` took
  // it, if anything. Requires: that layer has run.
  std::optional<Tensor> EditOf(TopId top, int taker);

  Job& job_;
  Net& net_;
  KeptPasses passes_;
  bool is_empty_ = true;
  std::map<std::string, Tensor> written_;
  std::map<TopId, Shape> reshaped_;  // From Reshape, for the layers that have not run since.
  int64_t kept_ = 0;
};

}  // namespace doppio
