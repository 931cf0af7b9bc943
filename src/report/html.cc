#include "report/html.h"

#include <fmt/core.h>

#include <cmath>

#include "base/text.h"
#include "base/utf8.h"

namespace doppio {

std::string HtmlText(std::string_view text) {
  std::string escaped;
  for (const char c : ValidText(text)) {
    const bool is_markup = std::string_view("<>&\"'").find(c) != std::string_view::npos;
    escaped += is_markup ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return escaped;
}

std::string ShortNumber(double number) {
  const bool is_large = std::abs(number) >= 1e3 && std::abs(number) < 1e7;
  return is_large ? Grouped(number) : fmt::format("{:.4g}", number);
}

}  // namespace doppio
