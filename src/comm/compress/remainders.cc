#include "comm/compress/remainders.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace doppio {

int RemaindersKept(int hosts, int64_t floats) {
  constexpr int64_t kMostFloats = int64_t{1} << 27;
  return static_cast<int>(
      std::clamp<int64_t>(kMostFloats / std::max<int64_t>(floats, 1), 1, hosts));
}

CompressorState GatherRemainders(const CompressorState& own, int host, int kept,
                                 const std::function<void(std::span<float>)>& add_on_first) {
  CompressorState all;
  for (const auto& [name, values] : own) {
    if (!name.ends_with(kRemainderSuffix)) {
      if (host == 0) all[name] = values;
      continue;
    }
    for (int slot = 0; slot < kept; ++slot) {
      std::vector<float> sum = host % kept == slot ? values : std::vector<float>(values.size());
      add_on_first(sum);
      if (host == 0) all[fmt::format("{}{}", name, slot)] = std::move(sum);
    }
  }
  return all;
}

CompressorState ShareOfRemainders(const CompressorState& all, int host, int hosts) {
  CompressorState own;
  for (const auto& [name, values] : all) {
    const size_t suffix = name.find(kRemainderSuffix);
    if (suffix == std::string::npos) {
      own[name] = values;
      continue;
    }
    const size_t number = suffix + kRemainderSuffix.size();
    std::vector<float>& sum = own[name.substr(0, number)];
    sum.resize(values.size());
    if (std::strtol(name.c_str() + number, nullptr, 10) % hosts != host) continue;
    std::ranges::transform(sum, values, sum.begin(), std::plus());
  }
  return own;
}

}  // namespace doppio
