#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace doppio {

// A JSON value to be written. It wraps nlohmann's, whose header takes seconds to compile.
class Json {
 public:
  using Members = std::vector<std::pair<std::string, Json>>;

  // NOLINTBEGIN(google-explicit-constructor): a list of members should read as JSON does.
  // A text or a name may hold any bytes. Those that are not UTF-8 are shown as escapes.
  Json(std::string_view text);
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const char* text) : Json(std::string_view(text)) {}
  Json(bool truth);
  Json(int64_t number);
  Json(int number) : Json(int64_t{number}) {}
  Json(double number);
  // Keeps only the digits that a float has.
  Json(float number);
  // NOLINTEND(google-explicit-constructor)

  // The members keep their order.
  static Json Object(const Members& members);
  static Json Array(const std::vector<Json>& items);

  // Returns the value without any spaces.
  std::string ToCompact() const;
  // Returns the value on one line, with a space after each comma and colon.
  std::string ToLine() const;
  // Returns the value as indented lines, of which the last ends too. A part that holds no list of
  // objects stays on one line.
  std::string ToLines() const;

 private:
  struct Value;
  explicit Json(Value value);

  std::shared_ptr<const Value> value_;
};

}  // namespace doppio
