#include "format/prototxt/text_origin.h"

#include <fmt/core.h>

#include <functional>
#include <map>
#include <vector>

#include "base/text.h"
#include "format/prototxt/text_source.h"

namespace doppio {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using ParseInfoTree = google::protobuf::TextFormat::ParseInfoTree;

// Returns the line of a field's value, counted from 1, or 0 if the field was not written.
int LineOf(const ParseInfoTree& tree, const FieldDescriptor* field, int index) {
  const auto line = [&](int i) { return tree.GetLocation(field, i).line + 1; };
  if (!field->is_repeated()) return line(-1);
  if (const int exact = line(index); exact > 0) return exact;
  // A list, `dim: [1, 2]`, has one location for all its values: find the last location.
  int present = 0;
  for (int absent = index; absent - present > 1;) {
    const int middle = present + (absent - present) / 2;
    (line(middle) > 0 ? present : absent) = middle;
  }
  return line(present);
}

}  // namespace

struct TextOrigin::Node {
  struct Redirection {
    TextOrigin origin;
    std::string field;  // If it is empty, the redirection leads to `origin` itself.
  };

  std::shared_ptr<const TextSource> source;
  int line = 0;
  const Descriptor* type = nullptr;
  // Owned by `source`. It is null unless the node is a message that was written.
  const ParseInfoTree* tree = nullptr;
  std::map<std::string, Redirection, std::less<>> redirections;

  const FieldDescriptor* Find(std::string_view field) const {
    return tree == nullptr ? nullptr : type->FindFieldByName(std::string(field));
  }
};

TextOrigin::TextOrigin(std::shared_ptr<const TextSource> source) {
  Node node{.type = source->type, .tree = &source->locations};
  node.source = std::move(source);
  node_ = std::make_shared<const Node>(std::move(node));
}

std::string TextOrigin::Where() const {
  if (!node_ || !node_->source) return "";
  const TextSource& source = *node_->source;
  return node_->line > 0 && source.is_file ? fmt::format("{}:{}", source.name, node_->line)
                                           : source.name;
}

std::string TextOrigin::Where(std::string_view field_path, int index) const {
  const std::vector<std::string> fields = Split(field_path, '.');
  TextOrigin origin = *this;
  for (const std::string& field : fields) {
    origin = origin.Nested(field, &field == &fields.back() ? index : 0);
  }
  return origin.Where();
}

TextOrigin TextOrigin::Nested(std::string_view field, int index) const {
  if (!node_) return {};
  if (const auto moved = node_->redirections.find(field); moved != node_->redirections.end()) {
    const auto& [origin, other_field] = moved->second;
    return other_field.empty() ? origin : origin.Nested(other_field, index);
  }
  Node nested{.source = node_->source, .line = node_->line};
  if (const FieldDescriptor* descriptor = node_->Find(field); descriptor != nullptr && index >= 0) {
    if (const int line = LineOf(*node_->tree, descriptor, index); line > 0) nested.line = line;
    nested.type = descriptor->message_type();
    nested.tree = node_->tree->GetTreeForNested(descriptor, descriptor->is_repeated() ? index : -1);
  }
  return TextOrigin(std::make_shared<const Node>(std::move(nested)));
}

bool TextOrigin::Has(std::string_view field) const {
  if (!node_) return false;
  if (const auto moved = node_->redirections.find(field); moved != node_->redirections.end()) {
    return moved->second.field.empty() || moved->second.origin.Has(moved->second.field);
  }
  const FieldDescriptor* descriptor = node_->Find(field);
  return descriptor != nullptr && LineOf(*node_->tree, descriptor, 0) > 0;
}

TextOrigin TextOrigin::Redirect(std::string_view field, const TextOrigin& other,
                                std::string_view other_field) const {
  Node node = node_ ? *node_ : Node();
  node.redirections[std::string(field)] = {other, std::string(other_field)};
  return TextOrigin(std::make_shared<const Node>(std::move(node)));
}

}  // namespace doppio
