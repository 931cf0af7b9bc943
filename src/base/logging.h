#pragma once

#include <exception>
#include <string>
#include <string_view>

namespace doppio {

// Sends the log to stderr with Caffe's line prefix, which has no year. Call once, from main.
void StartLogging(const char* program);

// Writes a command's answer to stdout, and flushes it. Throws Error.
void PrintAnswer(std::string_view text);

// Returns the message that a program prints when `failure` ends it.
std::string MessageOf(const std::exception& failure);

}  // namespace doppio
