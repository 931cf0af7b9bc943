#pragma once

namespace doppio {

// Sends the log to stderr with Caffe's line prefix, which has no year. Call once, from main.
void StartLogging(const char* program);

}  // namespace doppio
