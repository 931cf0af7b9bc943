#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace doppio {

// Where a message and its fields stand in the text that they were read from. Cheap to copy.
class TextOrigin {
 public:
  // "FILE:LINE" of the message, or "FILE" for the outermost one.
  std::string Where() const;
  // "FILE:LINE" of a field, given as a dotted path such as "convolution_param.kernel_size".
  // `index` picks among the values of a repeated last field. A field that was not written gives
  // the place of the nearest enclosing message that was.
  std::string Where(std::string_view field_path, int index = 0) const;
};

}  // namespace doppio
