// Preloaded into a rank, it makes the first file that is synced take three seconds.

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

// NOLINTNEXTLINE(readability-*): the C library has named it and its parameter.
extern "C" int fsync(int descriptor) {
  static std::atomic<bool> has_waited = false;
  if (!has_waited.exchange(true)) sleep(3);
  return static_cast<int>(syscall(SYS_fsync, descriptor));
}
