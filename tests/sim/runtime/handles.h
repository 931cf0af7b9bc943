#pragma once

#include <fmt/core.h>

#include <map>
#include <memory>
#include <utility>

#include "sim/simulator.h"

namespace doppio::sim {

// The live objects behind one of CUDA's opaque pointer types. Callers hold the simulator's lock.
template <typename Handle, typename Object>
class Handles {
 public:
  static Handle Add(Object object) {
    auto owned = std::make_unique<Object>(std::move(object));
    auto* handle = reinterpret_cast<Handle>(owned.get());
    Live().emplace(handle, std::move(owned));
    return handle;
  }

  static Object& Get(Handle handle, const char* call) {
    const auto found = Live().find(handle);
    if (found == Live().end()) Reject(fmt::format("{}: invalid or destroyed handle", call));
    return *found->second;
  }

  static void Remove(Handle handle, const char* call) {
    Get(handle, call);
    Live().erase(handle);
  }

 private:
  static auto& Live() {
    static auto* live = new std::map<Handle, std::unique_ptr<Object>>;
    return *live;
  }
};

}  // namespace doppio::sim
