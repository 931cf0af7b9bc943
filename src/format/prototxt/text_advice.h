#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "format/prototxt/text_scanner.h"

namespace google::protobuf {
class Descriptor;
class FieldDescriptor;
}  // namespace google::protobuf

namespace doppio {

// The wording for one mistake in a prototxt, in the form that Error takes.
struct Advice {
  std::string cause;
  std::string fix;
};

// Advises on a token, `found`, that stands where the grammar wants `expected`.
Advice AdviseOnToken(const Token& found, std::string_view expected);

// Advises on a field `name` that `type` does not have. Messages call the block `block_name`.
Advice AdviseOnField(const google::protobuf::Descriptor& type, std::string_view block_name,
                     std::string_view name);

// Advises on a `value` that does not suit `field`.
Advice AdviseOnValue(const google::protobuf::FieldDescriptor& field, const Token& value);

// Advises on a comma that joins two numbers in `typed`, outside a list.
Advice AdviseOnComma(const google::protobuf::FieldDescriptor& field, std::string_view typed);

// Returns advice if `field` is a path and the string `value` separates its parts with backslashes.
// Protobuf would silently turn the "\t" of "data\train" into a tab.
std::optional<Advice> AdviseOnBackslashes(const google::protobuf::FieldDescriptor& field,
                                          const Token& value);

}  // namespace doppio
