#pragma once

#include <map>
#include <memory>
#include <span>
#include <string_view>

#include "format/io/stored_blob.h"
#include "graph/tensor_spec.h"
#include "layers/build_net.h"

namespace doppio {

// Row-major values in host memory, which never change. Copies share them.
struct Tensor {
  TensorSpec spec;
  const void* data = nullptr;
  std::shared_ptr<const void> owner;  // Null while a feed lends the memory.

  // Without `values`, it holds zeros.
  static Tensor Of(const Shape& shape, std::span<const float> values = {});
  // The same values in memory that lasts.
  Tensor Owned() const;

  std::span<const float> floats() const {
    return {static_cast<const float*>(data), static_cast<size_t>(spec.count())};
  }
  StoredBlob ToBlob() const { return {spec.shape, {floats().begin(), floats().end()}}; }
};

// For what a program gives; `subject` names it in a message. Throws Error unless the values fill
// the shape, and no axis is empty.
Tensor CheckedTensor(std::string_view subject, const Shape& shape, std::span<const float> values);

using TensorsByTop = std::map<TopId, Tensor>;

// What lies outside the Plans during one pass over a net.
struct PassBlobs {
  std::map<int, Tensor> fed;  // By the index of an input of the net's whole graph.
  TensorsByTop tops;          // Those on cuts.
};

// A list, as Graph::Blob describes it, without the rows that are not in use.
StoredBlob TrimList(StoredBlob list);

}  // namespace doppio
