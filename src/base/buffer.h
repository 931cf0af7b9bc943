#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

namespace doppio {

// Page-aligned host memory that starts as zeros. Pages are taken when first touched, and are huge
// where the system allows, which spares the kernels most TLB misses.
class Buffer {
 public:
  Buffer() = default;
  // Throws Error if the system refuses the memory.
  explicit Buffer(int64_t bytes);
  // Maps whole pages of an open file, shared with every process that maps them. Throws Error.
  Buffer(int descriptor, int64_t offset, int64_t bytes);
  Buffer(Buffer&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Buffer();

  std::byte* data() const { return bytes_.data(); }
  int64_t size() const { return static_cast<int64_t>(bytes_.size()); }
  template <typename T>
  std::span<T> As() const {
    return {reinterpret_cast<T*>(bytes_.data()), bytes_.size() / sizeof(T)};
  }

 private:
  std::span<std::byte> bytes_;
};

}  // namespace doppio
