#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace doppio {

// Memory that the ranks of one host share. It has no name in any file system, so it goes with the
// last of them however they end, and the size of /dev/shm does not bound it.
class SharedFile {
 public:
  // The file is this long, but only what has been reserved takes memory.
  static constexpr int64_t kBytes = int64_t{1} << 44;

  // What another process needs to open it.
  struct Handle {
    std::string path;
    std::string name;
  };

  // Both return null if the system does not allow it, as between containers.
  static std::shared_ptr<SharedFile> Create();
  static std::shared_ptr<SharedFile> Open(const Handle& handle);

  SharedFile(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {}
  SharedFile(const SharedFile&) = delete;
  SharedFile& operator=(const SharedFile&) = delete;
  ~SharedFile();

  int descriptor() const { return descriptor_; }
  Handle handle() const;

  // Takes the pages now, so that a shortage is a result here rather than a signal later.
  bool Reserve(int64_t offset, int64_t bytes) const;
  void Release(int64_t offset, int64_t bytes) const;

 private:
  int descriptor_;
  std::string name_;
};

}  // namespace doppio
