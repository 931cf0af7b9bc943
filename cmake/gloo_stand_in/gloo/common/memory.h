#pragma once

#include <memory>
#include <thread>

// Debian's libgloo-dev lacks this header, which those of Gloo's TCP transport include. Only the
// library's own code handles these types, so their sizes are all that its users need.
namespace gloo {

template <typename T>
class NonOwningPtr;

template <typename T>
class ShareableNonOwningPtr {
  std::shared_ptr<T> target_;
};

template <typename T>
class WeakNonOwningPtr {
 public:
  WeakNonOwningPtr();
  explicit WeakNonOwningPtr(const ShareableNonOwningPtr<T>& shareable);

 private:
  std::weak_ptr<T> target_;
};

}  // namespace gloo
