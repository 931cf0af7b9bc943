#include "comm/reduce/shared_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <random>

namespace doppio {

std::shared_ptr<SharedFile> SharedFile::Create() {
  // A file beyond `ulimit -f` would bring a signal.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < kBytes) return nullptr;
  std::random_device random;
  const std::string name = fmt::format("doppio-{:08x}{:08x}", random(), random());
  const int descriptor = memfd_create(name.c_str(), MFD_CLOEXEC);
  if (descriptor < 0) return nullptr;
  auto file = std::make_shared<SharedFile>(descriptor, name);
  return ftruncate(descriptor, kBytes) == 0 ? file : nullptr;
}

std::shared_ptr<SharedFile> SharedFile::Open(const Handle& handle) {
  // Where process ids are apart, the path leads to some other process's file.
  std::error_code refused;
  const std::string target = std::filesystem::read_symlink(handle.path, refused);
  if (!target.starts_with("/memfd:" + handle.name)) return nullptr;
  const int descriptor = open(handle.path.c_str(), O_RDWR | O_CLOEXEC);
  return descriptor < 0 ? nullptr : std::make_shared<SharedFile>(descriptor, handle.name);
}

SharedFile::~SharedFile() { close(descriptor_); }

SharedFile::Handle SharedFile::handle() const {
  // The id under which /proc knows this process, which a namespace may make another than its own.
  std::error_code absent;
  const std::string process = std::filesystem::read_symlink("/proc/self", absent);
  return {fmt::format("/proc/{}/fd/{}", process, descriptor_), name_};
}

bool SharedFile::Reserve(int64_t offset, int64_t bytes) const {
  return TEMP_FAILURE_RETRY(fallocate(descriptor_, FALLOC_FL_KEEP_SIZE, offset, bytes)) == 0;
}

void SharedFile::Release(int64_t offset, int64_t bytes) const {
  fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, bytes);
}

}  // namespace doppio
