#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "runtime/backward_record.h"

namespace doppio {

// The diffs of a net's blobs, which last from one backward pass to the next, as in Caffe. It keeps
// the passes, and computes a diff when it is read. No method is a collective, and each may throw
// Error.
class DiffStore {
 public:
  DiffStore(Job& job, Net& net);

  // Forgets the passes, and so frees their memory.
  void Clear();
  // Notes a pass that has run. `known` has gradients that it has computed.
  void Keep(BackwardRecord record, TensorsByTop known = {});

  // Returns the diffs of the named blobs. Until a pass or the program writes one, it holds the
  // blob's loss weight. A blob that changes in place has the diff of the earliest value that the
  // last pass over it has reached.
  std::map<std::string, StoredBlob> Read(const std::vector<std::string>& names);
  // The diff holds `values` until a backward pass goes over a layer that takes the blob. Writing
  // the values that it is known to hold changes nothing.
  void Write(const std::string& name, std::span<const float> values);
  // Whether the program has written a diff that a pass over the whole net starts from.
  bool has_written_seeds() const;

  // Goes backward over `layers` from the diffs of their tops, and computes the diffs of `wanted` at
  // once. Returns the parameters whose gradients then lie in the device's buffer.
  std::set<int> Backward(LayerRange layers, const std::vector<std::string>& wanted);

 private:
  struct Kept {
    BackwardRecord record;
    TensorsByTop known;  // A tensor without an owner is a gradient that the pass does not reach.
    int64_t order = 0;   // A later pass has a greater number.
    KeptPasses forward;  // The forward passes before it, which know the shapes of that time.
    std::map<int, TensorsByTop> known_from = {};  // Like `known`, by the first layer that counts.
    std::set<TopId> resized = {};                 // Tops that have had another size since.
  };

  // Returns the last pass over any layer that takes the blob, or null.
  Kept* LastPassOver(const std::string& name) const;
  // Returns the gradients that `kept` has given `tops` through the layers from `begin` on.
  TensorsByTop Gradients(Kept& kept, int begin, const std::set<TopId>& tops);
  // Whether the gradient that `kept` has left in `top` may seed another pass. It never does again
  // once a pass has met the top at another size; Caffe's diff then holds scrambled remains.
  bool StillSeeds(Kept& kept, TopId top) const;
  // Returns the diff if it takes no computing.
  std::optional<Tensor> Known(const std::string& name) const;
  Tensor LossWeightOf(const std::string& name) const;
  const std::vector<int>& TakersOf(TopId top) const { return takers_[top.layer][top.index]; }
  void AddSeeds(BackwardRecord& record);
  void AddHeldDiffs(BackwardRecord& record, const std::vector<std::string>& names);
  void SeedForcedHostLayers(BackwardRecord& record) const;

  Job& job_;
  Net& net_;
  // For each top of each layer, the layers that may give it a gradient, in rising order.
  std::vector<std::vector<std::vector<int>>> takers_;
  std::vector<std::shared_ptr<Kept>> passes_;  // For each layer, the last pass over it.
  std::map<std::string, Tensor> written_;
  int64_t kept_ = 0;
};

}  // namespace doppio
