#include "base/json.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "base/utf8.h"

namespace doppio {
namespace {

using JsonTree = nlohmann::ordered_json;

// JSON must be valid UTF-8, and a prototxt need not be.
std::string JsonText(std::string_view text) {
  const bool is_ascii = std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
  return is_ascii ? std::string(text) : ValidText(text);
}

// Widening 0.9312F would give 0.9312000274658203.
double WithSameDigits(float number) {
  const std::string digits = fmt::format("{}", number);
  double widened = number;
  std::from_chars(digits.data(), digits.data() + digits.size(), widened);
  return widened;
}

// The library puts each item on a line of its own, and escapes the line breaks within texts.
std::string OnOneLine(const JsonTree& tree) {
  std::string line;
  for (const char c : tree.dump(/*indent=*/0)) {
    if (c != '\n') {
      line += c;
    } else if (line.ends_with(',')) {
      line += ' ';
    }
  }
  return line;
}

bool HoldsListOfObjects(const JsonTree& tree) {
  return tree.is_structured() && std::any_of(tree.begin(), tree.end(), [&](const JsonTree& item) {
           return (tree.is_array() && item.is_object()) || HoldsListOfObjects(item);
         });
}

std::string OnLines(const JsonTree& tree, const std::string& margin) {
  if (!HoldsListOfObjects(tree)) return OnOneLine(tree);
  const std::string inner = margin + "  ";
  std::string items;
  for (auto item = tree.begin(); item != tree.end(); ++item) {
    const std::string name = tree.is_object() ? JsonTree(item.key()).dump() + ": " : "";
    items +=
        fmt::format("{}\n{}{}{}", items.empty() ? "" : ",", inner, name, OnLines(*item, inner));
  }
  return tree.is_object() ? fmt::format("{{{}\n{}}}", items, margin)
                          : fmt::format("[{}\n{}]", items, margin);
}

}  // namespace

struct Json::Value {
  JsonTree tree;
};

Json::Json(Value value) : value_(std::make_shared<const Value>(std::move(value))) {}
Json::Json(std::string_view text) : Json(Value{JsonText(text)}) {}
Json::Json(bool truth) : Json(Value{truth}) {}
Json::Json(int64_t number) : Json(Value{number}) {}
Json::Json(double number) : Json(Value{number}) {}
Json::Json(float number) : Json(WithSameDigits(number)) {}

Json Json::Object(const Members& members) {
  JsonTree tree = JsonTree::object();
  for (const auto& [name, member] : members) tree[JsonText(name)] = member.value_->tree;
  return Json(Value{std::move(tree)});
}

Json Json::Array(const std::vector<Json>& items) {
  JsonTree tree = JsonTree::array();
  for (const Json& item : items) tree.push_back(item.value_->tree);
  return Json(Value{std::move(tree)});
}

std::string Json::ToCompact() const { return value_->tree.dump(); }

std::string Json::ToLine() const { return OnOneLine(value_->tree); }

std::string Json::ToLines() const { return OnLines(value_->tree, "") + "\n"; }

}  // namespace doppio
