#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "format/prototxt/text_advice.h"
#include "format/prototxt/text_source.h"

namespace doppio {

// What a walk over a prototxt finds: mistakes, unknown layer types and hints. A finding that
// recurs, as a fork's field does in every layer, is reported once. Lines are counted only for what
// is reported, so that a text full of mistakes costs no more than a good one.
class TextFindings {
 public:
  struct Place {
    size_t offset = 0;
    size_t layer = std::string_view::npos;  // The offset of the enclosing layer's first field.
  };

  // `text` and `source` must outlive this object.
  TextFindings(std::string_view text, const TextSource& source) : text_(text), source_(source) {}

  // Mistakes with one `key` are the same; `advise` is called for the first of them.
  template <typename Advise>
  void AddMistake(const std::string& key, Place place, const Advise& advise) {
    if (Finding* added = Add(mistakes_, key, place)) added->advice = advise();
  }
  // An unknown type is reported only beside a mistake, since its layer may never be included.
  void AddLayerType(const std::string& type, Place place);
  void AddHint(std::string_view name, Place place);

  bool has_mistakes() const { return !mistakes_.empty(); }
  // Throws one Error for all mistakes, in the order of the text. Requires: there are some.
  [[noreturn]] void Throw() const;
  // One line about all hints, or "".
  std::string HintNotice() const;

 private:
  struct Finding {
    Place place;
    int repeats = 0;
    Advice advice;
  };
  using Findings = std::map<std::string, Finding>;

  // Adds a finding and returns it. Returns null if `key` is a repeat, or if there are more findings
  // than a message would show.
  static Finding* Add(Findings& findings, const std::string& key, Place place);
  std::string LayerPrefix(Place place, bool with_type) const;

  std::string_view text_;
  const TextSource& source_;
  Findings mistakes_;
  Findings unknown_types_;
  std::vector<std::string_view> hints_;
  Place first_hint_;
};

}  // namespace doppio
