#pragma once

#include <exception>
#include <string>

namespace doppio {

// Sends the log to stderr with Caffe's line prefix, which has no year. Call once, from main.
void StartLogging(const char* program);

// What a program says last when `failure` ends it.
std::string MessageOf(const std::exception& failure);

}  // namespace doppio
