#pragma once

// The kill alarm warns that a launcher may kill this process at any moment, because it has sent
// SIGTERM or another rank has failed. Once raised, the alarm stays raised.
namespace doppio {

// Raises the kill alarm. Any thread or signal handler may call it.
void RaiseKillAlarm();
// Returns a descriptor for poll() that is readable once the kill alarm has been raised.
int KillAlarmDescriptor();

}  // namespace doppio
