#include "base/kill_alarm.h"

#include <sys/eventfd.h>

namespace doppio {
namespace {

// Made as the library loads, since a signal handler cannot initialise a local static.
const int kKillAlarm = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

}  // namespace

void RaiseKillAlarm() { eventfd_write(kKillAlarm, 1); }

int KillAlarmDescriptor() { return kKillAlarm; }

}  // namespace doppio
