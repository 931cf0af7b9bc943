#include "format/text_checker.h"

#include <fmt/core.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/message.h>

#include <map>
#include <memory>
#include <string>

#include "base/error.h"
#include "format/text_advice.h"
#include "format/text_scanner.h"

namespace doppio {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

class IgnoreErrors : public google::protobuf::io::ErrorCollector {
 public:
  void AddError(int /*line*/, int /*column*/, const std::string& /*message*/) override {}
};

bool ProtobufAccepts(const FieldDescriptor& field, std::string_view value) {
  using google::protobuf::MessageFactory;
  const std::unique_ptr<google::protobuf::Message> scratch(
      MessageFactory::generated_factory()->GetPrototype(field.containing_type())->New());
  IgnoreErrors ignore;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&ignore);
  parser.AllowPartialMessage(true);
  return parser.ParseFromString(fmt::format("{}: {}", field.name(), value), scratch.get());
}

// The value of the string field `name` in the layer whose fields `scanner` is about to read.
std::string LayerField(TextScanner scanner, std::string_view name) {
  for (int depth = 0; depth >= 0 && scanner.Peek().kind != Token::Kind::kEnd;) {
    const Token token = scanner.Take();
    if (token.OpensBlock()) ++depth;
    if (token.ClosesBlock()) --depth;
    if (depth == 0 && token.text == name && scanner.TakeIf(":")) {
      const Token& value = scanner.Peek();
      return value.kind == Token::Kind::kString ? Printable(value.Unquoted()) : "";
    }
  }
  return "";
}

// A message that is being read.
struct Block {
  const Descriptor& type;
  std::string_view name;
  size_t offset;       // Of its name.
  TextScanner fields;  // Stays at its first field.
  const Block* outer = nullptr;
  std::map<const FieldDescriptor*, size_t> offset_of_field;
};

// Recursive descent. It enters only fields that the schema has, and no message there contains
// itself, so the schema bounds the depth.
class Checker {
 public:
  Checker(std::string_view text, const TextSource& source)
      : text_(text), source_(source), scanner_(text) {}

  void CheckAll() {
    const bool is_net = source_.type->name() == "NetParameter";
    Block block{*source_.type, is_net ? "the net" : "the solver", 0, scanner_};
    while (scanner_.Peek().kind != Token::Kind::kEnd) {
      if (scanner_.Peek().text == "}") {
        Fail(block, scanner_.Peek().offset,
             {"this \"}\" closes nothing", "remove it, or add the \"{\" that is missing above"});
      }
      CheckField(block);
    }
  }

 private:
  void CheckField(Block& block) {
    const Token name = scanner_.Take();
    const FieldDescriptor& field = FindField(block, name);
    const auto [first, is_first] = block.offset_of_field.emplace(&field, name.offset);
    if (!is_first && !field.is_repeated()) {
      Fail(block, name.offset,
           {fmt::format("{} is given twice, first on line {}", field.name(),
                        LineAt(text_, first->second)),
            "keep only one of them"});
    }
    if (!scanner_.TakeIf(":") && field.message_type() == nullptr) {
      FailAtNext(block, fmt::format("\":\" after {}", field.name()));
    }
    if (scanner_.TakeIf("[")) {
      CheckList(block, field, name);
    } else {
      CheckValue(block, field, name, /*in_list=*/false);
    }
    if (!scanner_.TakeIf(";")) scanner_.TakeIf(",");
  }

  const FieldDescriptor& FindField(const Block& block, const Token& name) const {
    if (name.kind != Token::Kind::kWord || name.text[0] <= '9') {
      Fail(block, name.offset, AdviseOnToken(name, "a field name"));
    }
    const std::string word(name.text);
    if (const FieldDescriptor* field = block.type.FindFieldByName(word)) return *field;
    if (scanner_.Peek().IsQuoted() && scanner_.Peek().offset == name.offset + word.size()) {
      Fail(block, name.offset,
           {fmt::format("{} stands outside quotes", Printable(word)),
            "add the closing quote that is missing earlier on this line"});
    }
    for (const Block* open = &block; open->outer != nullptr; open = open->outer) {
      if (open->outer->type.FindFieldByName(word) == nullptr) continue;
      Fail(block, name.offset,
           {fmt::format("{} does not belong in {}, which opens on line {}", word, block.name,
                        LineAt(text_, block.offset)),
            fmt::format("add the missing \"}}\" before it, or move it to {}", open->outer->name)});
    }
    Fail(block, name.offset, AdviseOnField(block.type, block.name, name.text));
  }

  void CheckList(const Block& block, const FieldDescriptor& field, const Token& name) {
    if (!field.is_repeated()) {
      Fail(
          block, name.offset,
          {fmt::format("{} takes one value, not a list", name.text), "give one, without brackets"});
    }
    if (scanner_.TakeIf("]")) return;
    do {
      CheckValue(block, field, name, /*in_list=*/true);
    } while (scanner_.TakeIf(","));
    if (!scanner_.TakeIf("]")) FailAtNext(block, R"("," or "]")");
  }

  void CheckValue(const Block& block, const FieldDescriptor& field, const Token& name,
                  bool in_list) {
    if (field.message_type() != nullptr) {
      CheckBlock(block, field, name);
    } else if (scanner_.Peek().IsQuoted()) {
      CheckStrings(block, field);
    } else {
      CheckWord(block, field, in_list);
    }
  }

  void CheckWord(const Block& block, const FieldDescriptor& field, bool in_list) {
    const Token value = TakeSignedWord(block, field);
    if (!in_list) CheckNoDecimalComma(block, field, value);
    if (!ProtobufAccepts(field, value.text)) Fail(block, value.offset, AdviseOnValue(field, value));
  }

  void CheckBlock(const Block& outer, const FieldDescriptor& field, const Token& name) {
    if (!scanner_.Peek().OpensBlock()) FailAtNext(outer, fmt::format("\"{{\" after {}", name.text));
    const std::string_view closer = scanner_.Take().text == "{" ? "}" : ">";
    Block block{*field.message_type(), name.text, name.offset, scanner_, &outer};
    while (!scanner_.TakeIf(closer)) {
      if (scanner_.Peek().kind == Token::Kind::kEnd) {
        Fail(block, name.offset,
             {fmt::format("this {} block is never closed", name.text),
              fmt::format("add the missing \"{}\"; or the text was cut short", closer)});
      }
      CheckField(block);
    }
    for (int i = 0; i < block.type.field_count(); ++i) {
      const FieldDescriptor* inner = block.type.field(i);
      if (inner->is_required() && !block.offset_of_field.contains(inner)) {
        Fail(block, name.offset, {fmt::format("{} lacks {}", name.text, inner->name()), "add it"});
      }
    }
  }

  // Strings that follow one another are one value.
  void CheckStrings(const Block& block, const FieldDescriptor& field) {
    while (scanner_.Peek().IsQuoted()) {
      const Token value = scanner_.Take();
      if (const auto advice = AdviseOnBackslashes(field, value)) Fail(block, value.offset, *advice);
      if (value.kind != Token::Kind::kString) Fail(block, value.offset, AdviseOnToken(value, ""));
      if (!ProtobufAccepts(field, value.text)) {
        Fail(block, value.offset, AdviseOnValue(field, value));
      }
    }
  }

  Token TakeSignedWord(const Block& block, const FieldDescriptor& field) {
    const size_t begin = scanner_.Peek().offset;
    scanner_.TakeIf("-");
    if (scanner_.Peek().kind != Token::Kind::kWord) {
      FailAtNext(block, fmt::format("a value for {}", field.name()));
    }
    size_t end = EndOf(scanner_.Take());
    // An unquoted path is shown whole.
    if (field.cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
      end = text_.find_first_of(" \t\n}\"", end);
    }
    return {Token::Kind::kWord, text_.substr(begin, end - begin), begin};
  }

  void CheckNoDecimalComma(const Block& block, const FieldDescriptor& field,
                           const Token& value) const {
    TextScanner ahead = scanner_;
    if (!ahead.TakeIf(",")) return;
    if (const Token& next = ahead.Peek(); next.kind == Token::Kind::kWord && next.text[0] <= '9') {
      Fail(block, value.offset,
           AdviseOnComma(field, text_.substr(value.offset, EndOf(next) - value.offset)));
    }
  }

  static size_t EndOf(const Token& token) { return token.offset + token.text.size(); }

  // How a message starts that is about something in `block`.
  static std::string LayerPrefix(const Block* block) {
    while (block != nullptr && !block->type.name().ends_with("LayerParameter")) {
      block = block->outer;
    }
    if (block == nullptr) return "";
    const std::string name = LayerField(block->fields, "name");
    const std::string type = LayerField(block->fields, "type");
    if (name.empty()) return "";
    return fmt::format("layer \"{}\"{}: ", name, type.empty() ? "" : " (" + type + ")");
  }

  [[noreturn]] void FailAtNext(const Block& block, std::string_view expected) const {
    Fail(block, scanner_.Peek().offset, AdviseOnToken(scanner_.Peek(), expected));
  }

  [[noreturn]] void Fail(const Block& block, size_t offset, const Advice& advice) const {
    throw Error(source_.Where(LineAt(text_, offset), ColumnAt(text_, offset)),
                LayerPrefix(&block) + advice.cause, advice.fix);
  }

  std::string_view text_;
  const TextSource& source_;
  TextScanner scanner_;
};

}  // namespace

void CheckText(std::string_view text, const TextSource& source) {
  Checker(text, source).CheckAll();
}

bool LooksLikeOtherType(std::string_view text, const Descriptor& type, const Descriptor& other) {
  bool has_other_field = false;
  TextScanner scanner(text);
  for (int depth = 0; scanner.Peek().kind != Token::Kind::kEnd;) {
    const Token token = scanner.Take();
    if (token.OpensBlock()) ++depth;
    if (token.ClosesBlock()) --depth;
    if (depth != 0 || (scanner.Peek().text != ":" && !scanner.Peek().OpensBlock())) continue;
    const bool is_own = type.FindFieldByName(std::string(token.text)) != nullptr;
    const bool is_other = other.FindFieldByName(std::string(token.text)) != nullptr;
    if (is_own && !is_other) return false;
    has_other_field = has_other_field || (is_other && !is_own);
  }
  return has_other_field;
}

}  // namespace doppio
