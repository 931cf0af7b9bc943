#include "format/prototxt/text_findings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <glog/logging.h>

#include <algorithm>

#include "base/error.h"
#include "base/problems.h"
#include "base/utf8.h"
#include "format/prototxt/layer_types.h"
#include "format/prototxt/text_scanner.h"

namespace doppio {
namespace {

constexpr size_t kMostFindings = 100;

// The value of the field `name` in the layer whose fields start `text`.
std::string LayerField(std::string_view text, std::string_view name) {
  TextScanner scanner(text);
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

}  // namespace

TextFindings::Finding* TextFindings::Add(Findings& findings, const std::string& key, Place place) {
  if (const auto known = findings.find(key); known != findings.end()) {
    ++known->second.repeats;
    return nullptr;
  }
  return findings.size() < kMostFindings ? &(findings[key] = {.place = place}) : nullptr;
}

void TextFindings::AddLayerType(const std::string& type, Place place) {
  if (!KnownLayerTypes().has(type)) Add(unknown_types_, type, place);
}

void TextFindings::AddHint(std::string_view name, Place place) {
  if (hints_.empty()) first_hint_ = place;
  if (std::ranges::find(hints_, name) == hints_.end()) hints_.push_back(name);
}

std::string TextFindings::LayerPrefix(Place place, bool with_type) const {
  if (place.layer == std::string_view::npos) return "";
  const std::string name = LayerField(text_.substr(place.layer), "name");
  const std::string type = with_type ? LayerField(text_.substr(place.layer), "type") : "";
  if (name.empty()) return "";
  return fmt::format("layer \"{}\"{}: ", name, type.empty() ? "" : " (" + type + ")");
}

void TextFindings::Throw() const {
  const auto where = [&](Place place) {
    return source_.Where(LineAt(text_, place.offset), ColumnAt(text_, place.offset));
  };
  std::multimap<size_t, Error> errors;  // By offset.
  for (const auto& [key, finding] : mistakes_) {
    const auto& [place, repeats, advice] = finding;
    const std::string more = repeats > 0 ? fmt::format(" (and {} more like it)", repeats) : "";
    errors.emplace(place.offset,
                   Error(where(place), LayerPrefix(place, /*with_type=*/true) + advice.cause + more,
                         advice.fix));
  }
  for (const auto& [type, finding] : unknown_types_) {
    const LayerOrigin layer{LayerField(text_.substr(finding.place.layer), "name"), Printable(type),
                            where(finding.place)};
    errors.emplace(finding.place.offset, KnownLayerTypes().refuse(layer, 1 + finding.repeats));
  }
  Problems problems;
  for (const auto& [offset, error] : errors) problems.Add(error);
  problems.ThrowIfAny();
  LOG(FATAL) << "there is no mistake to throw";
}

std::string TextFindings::HintNotice() const {
  if (hints_.empty()) return "";
  const std::string line = fmt::format(":{}", LineAt(text_, first_hint_.offset));
  const bool is_one = hints_.size() == 1;
  return fmt::format(
      "{}{}: {}{} {} no effect: hints on speed, memory and precision are not needed here",
      source_.name, source_.is_file ? line : "",
      is_one ? LayerPrefix(first_hint_, /*with_type=*/false) : "", fmt::join(hints_, ", "),
      is_one ? "has" : "have");
}

}  // namespace doppio
