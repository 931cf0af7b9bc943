#pragma once

#include <string_view>

#include "format/text_source.h"

namespace doppio {

// Throws an Error for the first mistake in `text`, if it finds one. Protobuf decides whether a text
// parses; this walk is only there to explain, since protobuf's messages point past the mistake,
// know no layer and change with its version.
void CheckText(std::string_view text, const TextSource& source);

// Whether `text` has outermost fields of `other` and none that only `type` has.
bool LooksLikeOtherType(std::string_view text, const google::protobuf::Descriptor& type,
                        const google::protobuf::Descriptor& other);

}  // namespace doppio
