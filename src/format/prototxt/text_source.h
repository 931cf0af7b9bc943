#pragma once

#include <fmt/core.h>
#include <google/protobuf/text_format.h>

#include <string>

namespace doppio {

// What parsing one text leaves behind for its TextOrigins.
struct TextSource {
  std::string name;
  bool is_file = true;  // A flag's value has no lines worth naming.
  const google::protobuf::Descriptor* type = nullptr;
  google::protobuf::TextFormat::ParseInfoTree locations;

  std::string Where(int line, int column) const {
    return is_file ? fmt::format("{}:{}:{}", name, line, column) : name;
  }
};

}  // namespace doppio
