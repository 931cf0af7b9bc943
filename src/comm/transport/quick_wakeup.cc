#include "comm/transport/quick_wakeup.h"

#include <linux/sched.h>
#include <linux/sched/types.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace doppio {

// A thread with a shorter slice has an earlier deadline, and so preempts one with a longer.
void AskForQuickWakeups() {
  constexpr int kShortestSliceNanoseconds = 100'000;
  sched_attr settings{};
  if (syscall(SYS_sched_getattr, 0, &settings, sizeof settings, 0) != 0) return;
  if (settings.sched_policy != SCHED_NORMAL) return;
  settings.sched_runtime = kShortestSliceNanoseconds;
  syscall(SYS_sched_setattr, 0, &settings, 0);
}

}  // namespace doppio
