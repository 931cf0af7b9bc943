#include "format/prototxt/text_advice.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <google/protobuf/descriptor.h>

#include <algorithm>
#include <initializer_list>
#include <vector>

#include "base/text.h"
#include "base/utf8.h"
#include "caffe.pb.h"
#include "format/prototxt/forks.h"
#include "format/prototxt/old_layer_types.h"

namespace doppio {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

bool IsOneOf(std::string_view text, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, text) != choices.end();
}

// Characters that word processors, web pages and other languages bring along.
std::optional<Advice> AdviseOnSymbol(std::string_view symbol) {
  if (IsOneOf(symbol, {"\u201C", "\u201D", "\u2018", "\u2019", "\u201E", "\x93", "\x94"})) {
    return Advice{fmt::format("found a curly quote, {}", Printable(symbol)),
                  "retype the curly quotes as straight ones, \""};
  }
  if (IsOneOf(symbol, {"\u00A0", "\u2003", "\u200B", "\u202F", "\u3000", "\uFEFF", "\xA0"})) {
    return Advice{"found an invisible character, such as a no-break space",
                  "delete it, or replace it with a plain space"};
  }
  if (static_cast<unsigned char>(symbol[0]) < ' ') {
    return Advice{fmt::format("found the control character {}", Printable(symbol)),
                  "delete it; text copied from a terminal may hold colour codes"};
  }
  if (static_cast<unsigned char>(symbol[0]) > '~') {
    return Advice{fmt::format("found {}, which is not ASCII, outside quotes", Printable(symbol)),
                  "retype it as a plain character, or delete it"};
  }
  if (symbol == "=") return Advice{"found \"=\"", "write fields with a colon, as in name: value"};
  if (symbol == "/") return Advice{"found \"/\"", "start a comment with #, and quote a path"};
  return std::nullopt;
}

std::string Describe(const Token& token) {
  if (token.kind == Token::Kind::kEnd) return "the end of the text";
  return token.IsQuoted() ? Printable(token.text) : fmt::format("\"{}\"", Printable(token.text));
}

Advice AdviseOnEnum(const FieldDescriptor& field, const Token& value) {
  std::vector<std::string> names(field.enum_type()->value_count());
  for (int i = 0; i < std::ssize(names); ++i) names[i] = field.enum_type()->value(i)->name();
  const std::string word = Printable(value.Unquoted());
  if (value.IsQuoted() && field.full_name() == "caffe.V1LayerParameter.type") {
    return {"a quoted type stands in a block of the old `layers` syntax",
            "write `layer` instead of `layers`"};
  }
  if (value.IsQuoted() && std::ranges::find(names, word) != names.end()) {
    return {fmt::format("the value of {} takes no quotes", field.name()),
            fmt::format("write {}: {}", field.name(), word)};
  }
  return {fmt::format("unknown value \"{}\" for {}", word, field.name()),
          SuggestWord(word, names, fmt::format("use one of {}", fmt::join(names, ", ")))};
}

Advice AdviseOnString(const FieldDescriptor& field, const Token& value) {
  const std::string typed = Printable(value.text);
  if (value.IsQuoted()) {
    return {fmt::format("the string {} holds an invalid escape or character", typed),
            R"(write a backslash as \\)"};
  }
  const bool is_layer_type = field.full_name() == "caffe.LayerParameter.type";
  return {fmt::format("{} takes a string in quotes, not {}", field.name(), typed),
          fmt::format("write {}: \"{}\"", field.name(),
                      is_layer_type ? CurrentLayerType(typed) : typed)};
}

std::string_view ValuesOf(const FieldDescriptor& field) {
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
      return "true or false";
    case FieldDescriptor::CPPTYPE_INT32:
      return "a whole number from -2147483648 to 2147483647";
    case FieldDescriptor::CPPTYPE_UINT32:
      return "a whole number from 0 to 4294967295";
    case FieldDescriptor::CPPTYPE_INT64:
    case FieldDescriptor::CPPTYPE_UINT64:
      return "a whole number that fits in 64 bits";
    default:
      return "a number such as 0.01 or 1e-4";
  }
}

// Returns the length of the escapes at the start of `text` if they are ones that programs write
// into a path: for a quote, or in octal for a character beyond ASCII. Returns 0 otherwise.
size_t DeliberateEscapeLength(std::string_view text) {
  if (text.starts_with("\\'") || text.starts_with("\\\"")) return 2;
  const auto is_octal = [&](size_t at, std::string_view start) {
    return text.size() >= at + 4 && text.substr(at, 2) == start &&
           text.substr(at + 2, 2).find_first_not_of("01234567") == std::string_view::npos;
  };
  if (!is_octal(0, "\\3")) return 0;
  size_t length = 4;
  while (is_octal(length, "\\2")) length += 4;
  return length > 4 ? length : 0;
}

bool HasSeparatingBackslash(std::string_view path) {
  for (size_t at = path.find('\\'); at != std::string_view::npos;) {
    const size_t length = DeliberateEscapeLength(path.substr(at));
    if (length == 0) return true;
    at = path.find('\\', at + length);
  }
  return false;
}

}  // namespace

Advice AdviseOnToken(const Token& found, std::string_view expected) {
  if (found.kind == Token::Kind::kOpenString) {
    return {fmt::format("the string {} has no closing quote", Printable(found.text)),
            "close it on the same line; if it is not a string, look for a missing quote before it"};
  }
  if (found.kind == Token::Kind::kSymbol) {
    if (std::optional<Advice> advice = AdviseOnSymbol(found.text)) return *advice;
  }
  return {fmt::format("expected {}, but found {}", expected, Describe(found)),
          "write each field as name: value or name { ... }, and check the quotes and braces here"};
}

Advice AdviseOnField(const Descriptor& type, std::string_view block_name, std::string_view name) {
  if (const std::string_view fork = ForkOfField(type.name(), name); !fork.empty()) {
    return {fmt::format("{} in {} belongs to {}, and is not supported", name, block_name, fork),
            "remove it if the result does not depend on it; else that fork is needed"};
  }
  const std::string cause = fmt::format("unknown field \"{}\" in {}", Printable(name), block_name);
  if (type.name() == "LayerParameter" && IsOneOf(name, {"blobs_lr", "weight_decay"})) {
    return {cause,
            "that is the old syntax; write param { lr_mult: 1 decay_mult: 1 } for each blob"};
  }
  std::vector<std::string> names;
  std::vector<std::string> homes;
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor& field = *type.field(i);
    if (field.name() == "layers") continue;  // Never point to the old syntax.
    names.emplace_back(field.name());
    const Descriptor* inner = field.message_type();
    if (inner != nullptr && inner->FindFieldByName(std::string(name)) != nullptr) {
      homes.emplace_back(field.name());
    }
  }
  if (type.name() == "V1LayerParameter" &&
      caffe::LayerParameter::descriptor()->FindFieldByName(std::string(name)) != nullptr) {
    return {cause,
            "the old `layers` syntax does not have it; convert the net with "
            "upgrade_net_proto_text, then add it"};
  }
  if (homes.empty()) {
    return {cause,
            SuggestWord(Printable(name), names,
                        "remove it; it may belong to a fork of Caffe, and is not supported")};
  }
  return {cause, fmt::format("move it into {} {{ }}, or remove a stray \"}}\" before it",
                             fmt::join(homes, " { } or "))};
}

Advice AdviseOnValue(const FieldDescriptor& field, const Token& value) {
  if (field.cpp_type() == FieldDescriptor::CPPTYPE_ENUM) return AdviseOnEnum(field, value);
  if (field.cpp_type() == FieldDescriptor::CPPTYPE_STRING) return AdviseOnString(field, value);
  return {fmt::format("{} cannot be {}", field.name(), Printable(value.text)),
          fmt::format("write {}{}", ValuesOf(field), value.IsQuoted() ? ", without quotes" : "")};
}

Advice AdviseOnComma(const FieldDescriptor& field, std::string_view typed) {
  const bool is_fraction = field.cpp_type() == FieldDescriptor::CPPTYPE_FLOAT ||
                           field.cpp_type() == FieldDescriptor::CPPTYPE_DOUBLE;
  return {fmt::format("the value {} of {} has a comma in it", Printable(typed), field.name()),
          fmt::format("write one number, {}{}",
                      is_fraction ? "with a decimal point as in 0.01" : "in digits only",
                      field.is_repeated() ? ", or a list in brackets as in [1, 2]" : "")};
}

std::optional<Advice> AdviseOnBackslashes(const FieldDescriptor& field, const Token& value) {
  const bool is_path =
      IsOneOf(field.name(), {"source", "mean_file", "root_folder", "file_name", "net", "train_net",
                             "test_net", "snapshot_prefix", "weights"});
  if (!is_path || !HasSeparatingBackslash(value.Unquoted())) return std::nullopt;
  std::string path(value.Unquoted());
  std::ranges::replace(path, '\\', '/');
  const auto both_slashes = [](char a, char b) { return a == '/' && b == '/'; };
  path.erase(std::unique(path.begin(), path.end(), both_slashes), path.end());
  return Advice{fmt::format("the path {} has backslashes, which start escapes in a prototxt",
                            Printable(value.text)),
                fmt::format("use forward slashes: \"{}\"", Printable(path))};
}

}  // namespace doppio
