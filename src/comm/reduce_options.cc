#include "comm/reduce_options.h"

#include <fmt/core.h>

#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace doppio {
namespace {

// The first choice is the flag's default.
template <typename Value>
Value Choose(std::string_view flag, std::string_view name,
             std::initializer_list<std::pair<std::string_view, Value>> choices) {
  std::vector<std::string> names;
  std::string listed;
  for (const auto& [known, value] : choices) {
    if (name == known) return value;
    if (!names.empty()) listed += names.size() + 1 == choices.size() ? " and " : ", ";
    listed += names.emplace_back(known);
  }
  throw Error(flag, fmt::format("\"{}\" is not one of {}", name, listed),
              SuggestWord(name, names, "leave the flag out to get " + names[0]));
}

}  // namespace

ReduceMethod ParseReduceMethod(std::string_view name) {
  using enum ReduceMethod;
  return Choose<ReduceMethod>("--reduce", name,
                              {{"auto", kAuto},
                               {"root", kRoot},
                               {"allreduce", kAllReduce},
                               {"ring", kRing},
                               {"hierarchical", kHierarchical},
                               {"nccl", kNccl}});
}

Compression ParseCompression(std::string_view name) {
  using enum Compression;
  return Choose<Compression>("--compress", name,
                             {{"none", kNone}, {"bf16", kBf16}, {"powersgd", kPowerSgd}});
}

}  // namespace doppio
