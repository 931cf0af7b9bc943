#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <map>
#include <mutex>
#include <utility>

#include "sim/simulator.h"

namespace doppio::sim {

template <typename... Args>
void Require(bool condition, fmt::format_string<Args...> message, Args&&... args) {
  if (!condition) Reject(fmt::format(message, std::forward<Args>(args)...));
}

inline bool IsAligned(const void* address, int64_t alignment) {
  return reinterpret_cast<uintptr_t>(address) % alignment == 0;
}

// The live objects of one type. A handle is a serial number that is never given out again, so a use
// after destruction is always seen.
template <typename Object>
class Registry {
 public:
  static void* Create(Object object) {
    Registry& all = Instance();
    const std::lock_guard lock(all.mutex_);
    void* handle = reinterpret_cast<void*>(++all.serial_);  // NOLINT(performance-no-int-to-ptr)
    all.objects_.emplace(handle, std::move(object));
    return handle;
  }

  static Object& Find(const void* handle) {
    Registry& all = Instance();
    const std::lock_guard lock(all.mutex_);
    const auto found = all.objects_.find(handle);
    Require(found != all.objects_.end(), "{} was destroyed or never created", Object::kName);
    return found->second;
  }

  static void Destroy(const void* handle) {
    Find(handle);
    Registry& all = Instance();
    const std::lock_guard lock(all.mutex_);
    all.objects_.erase(handle);
  }

 private:
  // Never destroyed, since the product's statics may give handles back later still.
  static Registry& Instance() {
    static auto* const all = new Registry;
    return *all;
  }

  std::mutex mutex_;
  uintptr_t serial_ = 0;
  std::map<const void*, Object> objects_;
};

}  // namespace doppio::sim
