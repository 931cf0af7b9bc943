#pragma once

#include <cudnn_graph.h>

#include <cstring>
#include <map>
#include <vector>

#include "sim/libraries/registry.h"

namespace doppio::sim {

struct CudnnContext {
  static constexpr const char* kName = "a cuDNN handle";
  int device = 0;
  cudaStream_t stream = nullptr;
};

// A backend descriptor. It refers to others by handle, so they must outlive its use.
struct Descriptor {
  static constexpr const char* kName = "a cuDNN descriptor";
  using Name = cudnnBackendAttributeName_t;

  cudnnBackendDescriptorType_t type;
  bool finalized = false;
  std::map<Name, std::vector<char>> attributes;

  bool Has(Name name) const { return attributes.contains(name); }

  template <typename T>
  std::vector<T> All(Name name) const {
    Require(Has(name), "cuDNN attribute {} is required", static_cast<int>(name));
    const std::vector<char>& bytes = attributes.at(name);
    std::vector<T> values(bytes.size() / sizeof(T));
    if (!bytes.empty()) std::memcpy(static_cast<void*>(values.data()), bytes.data(), bytes.size());
    return values;
  }
  template <typename T>
  T One(Name name) const {
    return All<T>(name).at(0);
  }
  template <typename T>
  T OneOr(Name name, T otherwise) const {
    return Has(name) ? One<T>(name) : otherwise;
  }
  template <typename T>
  void Put(Name name, const std::vector<T>& values) {
    const auto* bytes = reinterpret_cast<const char*>(values.data());
    attributes[name].assign(bytes, bytes + values.size() * sizeof(T));
  }

  const Descriptor& Part(Name name, cudnnBackendDescriptorType_t part_type) const {
    return Finalized(One<void*>(name), part_type);
  }
  static const Descriptor& Finalized(const void* handle, cudnnBackendDescriptorType_t wanted) {
    const Descriptor& found = Registry<Descriptor>::Find(handle);
    Require(found.type == wanted, "a cuDNN descriptor has type {}, not {}",
            static_cast<int>(found.type), static_cast<int>(wanted));
    Require(found.finalized, "a cuDNN descriptor is used before it is finalised");
    return found;
  }
};

}  // namespace doppio::sim
