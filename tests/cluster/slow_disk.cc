// Preloaded into a rank, it makes the first file that is synced take three seconds. Folders and
// files as small as a job's key do not count.

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

// NOLINTNEXTLINE(readability-*): the C library has named it and its parameter.
extern "C" int fsync(int descriptor) {
  static std::atomic<bool> has_waited = false;
  struct stat file {};
  const bool counts = fstat(descriptor, &file) == 0 && S_ISREG(file.st_mode) && file.st_size > 128;
  if (counts && !has_waited.exchange(true)) sleep(3);
  return static_cast<int>(syscall(SYS_fsync, descriptor));
}
