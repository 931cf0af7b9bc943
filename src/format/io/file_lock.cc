#include "format/io/file_lock.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <glog/logging.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <mutex>
#include <set>
#include <system_error>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/fork.h"

namespace doppio {
namespace {

struct OpenFileLocks {
  ForkSafeMutex mutex;
  std::set<FileLock*> all;

  // Never destroyed, since a program may keep a solver in a static variable.
  static OpenFileLocks& Get() {
    static auto* const locks = new OpenFileLocks;
    return *locks;
  }
};

}  // namespace

FileLock::FileLock(std::string path, std::string where)
    : path_(std::move(path)), where_(std::move(where)) {
  const std::lock_guard guard(OpenFileLocks::Get().mutex);
  Open();
  OpenFileLocks::Get().all.insert(this);
}

const int FileLock::kLeftAtForks = pthread_atfork(nullptr, nullptr, LeaveAllToParent);

// A worker that kept its copies of the descriptors would hold the locks for as long as it lives.
void FileLock::LeaveAllToParent() {
  if (BareForks::AreWanted()) return;
  for (FileLock* lock : std::exchange(OpenFileLocks::Get().all, {})) {
    close(std::exchange(lock->descriptor_, -1));
    lock->is_exclusive_ = false;
  }
}

FileLock::~FileLock() {
  const std::lock_guard guard(OpenFileLocks::Get().mutex);
  OpenFileLocks::Get().all.erase(this);
  if (is_exclusive_ && IsStillNamed() && lseek(descriptor_, 0, SEEK_END) == 0)
    unlink(path_.c_str());
  close(descriptor_);
}

void FileLock::Open() {
  descriptor_ = open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (descriptor_ < 0) Fail();
}

bool FileLock::IsStillNamed() const {
  struct stat held {};
  struct stat named {};
  return fstat(descriptor_, &held) == 0 && stat(path_.c_str(), &named) == 0 &&
         held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

bool FileLock::TryLock() {
  constexpr int kTries = 50;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    is_exclusive_ = flock(descriptor_, LOCK_EX | LOCK_NB) == 0;
    if (is_exclusive_ && IsStillNamed()) return true;
    if (std::exchange(is_exclusive_, false)) {  // The last holder has removed the file.
      const ForkDelay delay;
      close(descriptor_);
      Open();
      continue;
    }
    if (const int code = errno; code != EWOULDBLOCK && code != EINTR) {
      LOG(WARNING) << fmt::format("{} cannot be locked ({}), so a second job there goes unnoticed",
                                  path_, std::generic_category().message(code));
      return true;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1000 / kTries));
  }
  return false;
}

void FileLock::Write(std::string_view text) const {
  errno = ENOSPC;  // A short write does not set errno.
  if (pwrite(descriptor_, text.data(), text.size(), 0) != std::ssize(text)) Fail();
  if (ftruncate(descriptor_, std::ssize(text)) != 0) Fail();
  if (fdatasync(descriptor_) != 0 && errno != EINVAL) Fail();
}

void FileLock::Fail() const {
  const int code = errno;
  throw Error(where_,
              fmt::format("cannot write \"{}\": {}", path_, std::generic_category().message(code)),
              code == ENOSPC || code == EDQUOT ? "free some space, or write to another disk"
                                               : "choose a path that no other user's job has used");
}

std::string NameOfThisProcess() {
  utsname system{};
  uname(&system);
  return fmt::format("process {} on {}", getpid(), static_cast<const char*>(system.nodename));
}

}  // namespace doppio
