#include "format/prototxt/one_line_text.h"

#include <glog/logging.h>
#include <google/protobuf/text_format.h>

namespace doppio {

std::string OneLineText(const google::protobuf::Message& message) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  std::string text;
  const bool printed = printer.PrintToString(message, &text);
  CHECK(printed);
  if (text.ends_with(' ')) text.pop_back();
  return text;
}

}  // namespace doppio
