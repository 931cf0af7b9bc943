#pragma once

#include <optional>
#include <string>

namespace google::protobuf {
class Message;
}

namespace doppio {

struct FieldDifference {
  std::string path;  // Such as "convolution_param.pad" or "param[1].lr_mult".
  std::string left;  // The two values, as text for a message.
  std::string right;
};

// The first field, in the schema's order, whose values differ. One that is not written has its
// default; but with `blank_is_not_zero`, a field without a declared default has no value then, as
// for ignore_label. Requires: both have the same type.
std::optional<FieldDifference> FirstDifference(const google::protobuf::Message& left,
                                               const google::protobuf::Message& right,
                                               bool blank_is_not_zero);

}  // namespace doppio
