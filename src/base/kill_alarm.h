#pragma once

// The news that a launcher may kill this process at any moment, since it has sent SIGTERM or
// another rank has failed. Once raised, the alarm stays so.
namespace doppio {

// Any thread or signal handler may call it.
void RaiseKillAlarm();
// For poll: it is readable once the alarm has been raised.
int KillAlarmDescriptor();

}  // namespace doppio
