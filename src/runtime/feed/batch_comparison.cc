#include "runtime/feed/batch_comparison.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <string_view>
#include <utility>

#include "layers/host_layer.h"

namespace doppio {
namespace {

// Ranks that draw their records at random may agree a few times by chance.
constexpr int kStepsOfChance = 8;

size_t HashOfTops(const api::HostBlobs& blobs) {
  std::string hashes;
  for (const api::HostBlob& top : blobs.tops) {
    const std::string_view bytes(reinterpret_cast<const char*>(top.values.data()),
                                 top.values.size() * sizeof(float));
    hashes += fmt::format("{} ", std::hash<std::string_view>()(bytes));
  }
  return std::hash<std::string>()(hashes);
}

}  // namespace

BatchComparison::BatchComparison(const Job& job, Net& net) : job_(job), net_(net) {
  int sources = 0;
  for (int layer = 0; layer < net.layers().end; ++layer) {
    if (!net.outline().bottoms[layer].empty() || !net.layer_blobs()[layer].empty()) continue;
    ++sources;
    if (job.team.size() > 1 && net.host_layers().contains(layer)) suspects_[layer] = 0;
  }
  has_one_source_ = sources == 1;
}

void BatchComparison::Check() {
  ++steps_;
  for (auto& [layer, first_hash] : std::exchange(suspects_, {})) {
    HostLayerInstance& instance = *net_.host_layers().at(layer);
    const size_t hash = HashOfTops(instance.blobs());
    if (steps_ == 1) first_hash = hash;
    // Beside other sources, a layer may well give all ranks a constant, or the value of a schedule.
    const auto is_batch = [](const api::HostBlob& top) { return top.values.size() > 1; };
    const bool gives_records =
        has_one_source_ ||
        (hash != first_hash && std::ranges::any_of(instance.blobs().tops, is_batch));
    const bool is_sure = gives_records && (!instance.is_random() || steps_ == kStepsOfChance);
    const auto decide = [&](const std::vector<std::string>& hashes) {
      const bool alike = std::ranges::count(hashes, hashes[0]) == std::ssize(hashes);
      if (!alike || !is_sure) return std::vector<std::string>(hashes.size(), alike ? "alike" : "");
      throw net_.graph().layers[layer].Fault(
          fmt::format("it gives all {} ranks the same batches, so they would learn no more than "
                      "one",
                      hashes.size()),
          "give each rank records of its own: in Python, take every self.ranks-th from self.rank "
          "on, or draw them with `random` or `numpy.random`");
    };
    const bool alike = !job_.team.Negotiate(std::to_string(hash), decide).empty();
    if (alike && steps_ < kStepsOfChance) suspects_[layer] = first_hash;
  }
}

}  // namespace doppio
