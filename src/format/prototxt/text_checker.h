#pragma once

#include <string>
#include <string_view>

#include "format/prototxt/text_source.h"

namespace doppio {

struct CheckedText {
  // The text for protobuf's parser. It has blanks in place of the hints that the schema does not
  // have, and quotes around the engine of each BatchNorm.
  std::string text;
  std::string notice;  // One warning about all the hints, or empty.
};

// Makes `text` fit for protobuf's parser, or throws one Error with all the mistakes up to the first
// that breaks the grammar. Protobuf's own messages stop at the first, point past it, know no layer
// and change with its version.
CheckedText CheckText(std::string_view text, const TextSource& source);

// Whether `text` has outermost fields of `other` and none that only `type` has.
bool LooksLikeOtherType(std::string_view text, const google::protobuf::Descriptor& type,
                        const google::protobuf::Descriptor& other);

}  // namespace doppio
