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

  // Returns a copy of `values`, or zeros if `values` is empty.
  static Tensor Of(const Shape& shape, std::span<const float> values = {});
  // Returns a tensor that owns these values, and copies them if they are only lent.
  Tensor Owned() const;
  // Returns a tensor that takes over the values of `blob`.
  static Tensor Adopt(StoredBlob blob);

  std::span<const float> floats() const {
    return {static_cast<const float*>(data), static_cast<size_t>(spec.count())};
  }
  // Whether the two have the same shape and the same bits.
  bool Equals(const Tensor& other) const;
  StoredBlob ToBlob() const { return {spec.shape, {floats().begin(), floats().end()}}; }
};

// Returns a copy of values that a program gives, which messages call `subject`. Throws Error unless
// the values fill the shape, and no axis is empty.
Tensor CheckedTensor(std::string_view subject, const Shape& shape, std::span<const float> values);

using TensorsByTop = std::map<TopId, Tensor>;

// What lies outside the Plans during one pass over a net.
struct PassBlobs {
  std::map<int, Tensor> fed;  // By the index of an input of the net's whole graph.
  TensorsByTop tops;          // The tops on the cuts between segments.
  // What recurrent layers carried into a pass that may be repeated, by the start of its range.
  std::map<int64_t, Tensor> states;
};

// Returns a list, as Graph::Blob describes it, without the rows that are not in use.
StoredBlob TrimList(StoredBlob list);

}  // namespace doppio
