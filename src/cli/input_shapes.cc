#include "cli/input_shapes.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "world/environment.h"

namespace doppio {
namespace {

std::string_view Trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

std::optional<Shape> ParseShape(std::string_view text) {
  std::vector<int64_t> dims;
  for (const std::string& word : Split(text, ',')) {
    const std::optional<int> dim = ParseInt(Trimmed(word));
    if (!dim || *dim < 1) return std::nullopt;
    dims.push_back(*dim);
  }
  if (std::ssize(dims) != std::ranges::count(text, ',') + 1) return std::nullopt;
  return Shape(std::move(dims));
}

}  // namespace

std::map<std::string, Shape> ParseInputShapes(std::string_view text) {
  std::map<std::string, Shape> shapes;
  for (const std::string& entry : Split(text, ';')) {
    const size_t colon = entry.rfind(':');  // A blob's name may have colons of its own.
    const std::optional<Shape> shape =
        colon == std::string::npos ? std::nullopt : ParseShape(entry.substr(colon + 1));
    if (!shape) {
      throw Error("--input_shape", fmt::format("\"{}\" is not a blob's name and shape", entry),
                  "write \"data:1,3,224,224;label:1\", in quotes, with each extent at least 1");
    }
    const std::string name(Trimmed(std::string_view(entry).substr(0, colon)));
    if (!shapes.emplace(name, *shape).second) {
      throw Error("--input_shape", fmt::format("it names \"{}\" twice", name), "keep one shape");
    }
  }
  return shapes;
}

}  // namespace doppio
