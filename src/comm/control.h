#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "control.pb.h"

// The messages of proto/control.proto, which ranks send each other as texts. The generated header
// is slow to compile, so keep this one out of headers that many files include.
namespace doppio {

// Throws Error if `bytes` are not a message of that type.
void ParseControl(std::string_view bytes, google::protobuf::MessageLite& message);

template <typename Message>
Message ParseControl(std::string_view bytes) {
  Message message;
  ParseControl(bytes, message);
  return message;
}

control::Error ToMessage(const Error& error);
Error FromMessage(const control::Error& message);

// These two turn a list of texts into the bytes of a control::Texts, and back.
std::string SerializeTexts(const std::vector<std::string>& texts);
std::vector<std::string> ParseTexts(std::string_view bytes);

// These two turn a list of numbers into the bytes of a control::Numbers, and back. An empty list
// is an empty text.
std::string SerializeNumbers(const std::vector<int>& numbers);
std::vector<int> ParseNumbers(std::string_view bytes);

}  // namespace doppio
