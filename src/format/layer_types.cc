#include "format/layer_types.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>
#include <string_view>
#include <vector>

#include "base/text.h"
#include "format/forks.h"
#include "format/old_layer_types.h"

namespace doppio {
namespace {

std::set<std::string>& DeclaredTypes() {
  static std::set<std::string> types;
  return types;
}

}  // namespace

void DeclareLayerType(const std::string& type) { DeclaredTypes().insert(type); }

bool IsLayerType(const std::string& type) { return DeclaredTypes().contains(type); }

Advice AdviseOnLayerType(const std::string& type) {
  if (const std::string current = CurrentLayerType(type); current != type) {
    return {"the type is spelled as in the old `layers` syntax",
            fmt::format("write type: \"{}\"", current)};
  }
  constexpr const char* kReplace = "replace the layer with supported ones; see docs/layers.md";
  if (const std::string_view fork = ForkOfLayerType(type); !fork.empty()) {
    return {fmt::format("layer type \"{}\" belongs to {}, and is not supported", type, fork),
            kReplace};
  }
  if (type == "Python" || type == "Filter") {
    return {fmt::format("layer type \"{}\" is not supported", type), kReplace};
  }
  const std::vector<std::string> names(DeclaredTypes().begin(), DeclaredTypes().end());
  const std::string word = Printable(type);
  return {fmt::format("there is no layer type \"{}\"", word),
          SuggestWord(word, names, fmt::format("use one of {}", fmt::join(names, ", ")))};
}

}  // namespace doppio
