#pragma once

#include <string>

#include "format/input_file.h"
#include "format/text_origin.h"

namespace google::protobuf {
class Message;
}

namespace doppio {

// Parses `file` into `message`, a NetParameter or a SolverParameter. Throws Error.
TextOrigin ParsePrototxt(const InputFile& file, google::protobuf::Message& message);

// The same for the value of a command-line flag. Every place in it is `flag`.
TextOrigin ParsePrototxtFlag(const std::string& flag, const std::string& text,
                             google::protobuf::Message& message);

}  // namespace doppio
