#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace doppio {

struct TextSource;

// Where a message and its fields stand in the text that they were read from. Cheap to copy.
class TextOrigin {
 public:
  // Makes the origin of a message that came from no text: every place is "".
  TextOrigin() = default;
  // The outermost message of `source`.
  explicit TextOrigin(std::shared_ptr<const TextSource> source);

  // "FILE:LINE" of the message, or "FILE" for the outermost one.
  std::string Where() const;
  // "FILE:LINE" of a field, given as a dotted path such as "convolution_param.kernel_size".
  // `index` picks among the values of a repeated last field. A field that was not written gives
  // the place of the nearest enclosing message that was.
  std::string Where(std::string_view field_path, int index = 0) const;

  // The origin of one value of a field of this message.
  TextOrigin Nested(std::string_view field, int index = 0) const;
  // Whether the text names that field, be it only with an empty list.
  bool Has(std::string_view field) const;
  // A copy that places `field` where `other` places `other_field`.
  TextOrigin Redirect(std::string_view field, const TextOrigin& other,
                      std::string_view other_field) const;
  // A copy for which the origin of the message `field` is `nested`.
  TextOrigin WithNested(std::string_view field, const TextOrigin& nested) const {
    return Redirect(field, nested, "");
  }

 private:
  struct Node;
  explicit TextOrigin(std::shared_ptr<const Node> node) : node_(std::move(node)) {}

  std::shared_ptr<const Node> node_;
};

}  // namespace doppio
