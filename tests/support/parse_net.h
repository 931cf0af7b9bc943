#pragma once

#include <string>

#include "format/prototxt/net_definition.h"

namespace doppio::test {

// `name` stands for the file in messages. Throws Error.
inline NetDefinition ParseNet(const std::string& text, const std::string& name) {
  return NetOfFile({.path = name, .content = text});
}

}  // namespace doppio::test
