#include "base/buffer.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include "base/error.h"

namespace doppio {

Buffer::Buffer(int64_t bytes) {
  if (bytes == 0) return;
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    throw Error("", fmt::format("cannot allocate {} MB of memory", bytes >> 20),
                "lower batch_size and raise iter_size to match, or run fewer ranks on this host");
  }
  madvise(memory, bytes, MADV_HUGEPAGE);  // Only advice: small pages work too.
  bytes_ = {static_cast<std::byte*>(memory), static_cast<size_t>(bytes)};
}

Buffer::~Buffer() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

}  // namespace doppio
