#include "base/buffer.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include "base/error.h"

namespace doppio {
namespace {

std::span<std::byte> Map(int64_t bytes, int flags, int descriptor, int64_t offset) {
  if (bytes == 0) return {};
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, descriptor, offset);
  if (memory == MAP_FAILED) {
    throw Error("", fmt::format("cannot allocate {} MB of memory", bytes >> 20),
                "lower batch_size and raise iter_size to match, or run fewer ranks on this host");
  }
  madvise(memory, bytes, MADV_HUGEPAGE);  // Only advice: small pages work too.
  return {static_cast<std::byte*>(memory), static_cast<size_t>(bytes)};
}

}  // namespace

Buffer::Buffer(int64_t bytes) : bytes_(Map(bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {}

Buffer::Buffer(int descriptor, int64_t offset, int64_t bytes)
    : bytes_(Map(bytes, MAP_SHARED, descriptor, offset)) {}

Buffer::~Buffer() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

}  // namespace doppio
