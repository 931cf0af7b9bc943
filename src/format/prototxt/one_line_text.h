#pragma once

#include <google/protobuf/message.h>

#include <string>

namespace doppio {

// The message as prototxt on one line. ShortDebugString will not do, because newer versions of
// protobuf put a marker in front of its result.
std::string OneLineText(const google::protobuf::Message& message);

}  // namespace doppio
