#pragma once

namespace doppio {

// Lets this thread, and those that it starts, take the core from one that computes as soon as they
// wake. Else a message waits for the end of that thread's time slice, some milliseconds. It needs
// no privilege, gives no larger share of the core, and does nothing before Linux 6.12.
void AskForQuickWakeups();

}  // namespace doppio
