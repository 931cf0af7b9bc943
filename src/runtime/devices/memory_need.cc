#include "runtime/devices/memory_need.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "format/prototxt/net_definition.h"

namespace doppio {
namespace {

// How many of its batches a data layer holds at once.
int64_t BatchesHeld(const caffe::NetParameter& net, const Graph::Input& input) {
  if (input.kind == Graph::Input::Kind::kBlob) return 1;
  const bool is_first_field = input.kind == Graph::Input::Kind::kRecords;
  const std::string source =
      input.name.substr(0, is_first_field ? input.name.size() : input.name.rfind('/'));
  const auto layer = std::ranges::find(net.layer(), source, &caffe::LayerParameter::name);
  const caffe::DataParameter& p =
      layer == net.layer().end() ? caffe::DataParameter::default_instance() : layer->data_param();
  return int64_t{p.prefetch()} + 1;
}

}  // namespace

std::string InBytes(double bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return fmt::format("{:.{}f} {}", bytes, unit == 0 ? 0 : 2, kUnits.at(unit));
}

MemoryNeed MemoryNeed::Of(const ParameterTable& table, int history_depth, int shard_sums) {
  const int64_t buffer = table.floats() * static_cast<int64_t>(sizeof(float));
  return {.parameters = buffer,
          .gradients = (1 + shard_sums) * buffer,
          .history = history_depth * buffer};
}

void MemoryNeed::Add(const NetDefinition& net, const Graph& graph, int64_t activation_bytes) {
  activations = std::max(activations, activation_bytes);
  for (const Graph::Input& input : graph.inputs) {
    batches += graph.spec(input.value).bytes() * BatchesHeld(net.net, input);
  }
}

std::string MemoryNeed::ToString() const {
  const auto if_any = [](const char* name, int64_t bytes) {
    return bytes > 0 ? fmt::format(", {} {}", name, InBytes(bytes)) : "";
  };
  return fmt::format("{} (activations {}, parameters {}, gradients {}{}, batches {}{}{})",
                     InBytes(total()), InBytes(activations), InBytes(parameters),
                     InBytes(gradients), if_any("history", history), InBytes(batches),
                     if_any("lists", lists), if_any("saving", saving));
}

std::optional<Error> Shortage(const MemoryNeed& need, const HostMemory& host, int ranks,
                              const std::string& where) {
  const auto refuse = [&](std::string_view but, std::string_view otherwise) {
    const bool batch_helps = need.activations + need.batches > need.total() / 2;
    return Error(where, fmt::format("a rank needs {} of memory, {}", need.ToString(), but),
                 fmt::format("{}, or {}",
                             batch_helps ? "lower batch_size and raise iter_size to match"
                                         : "make the largest layers smaller",
                             otherwise));
  };
  const int64_t limit = std::min(host.physical, host.control_group.value_or(host.physical));
  if (const double all = static_cast<double>(need.total() - need.saving) * ranks +
                         static_cast<double>(need.saving);
      all > limit) {
    return refuse(
        fmt::format(
            "{}but {} {}",
            ranks > 1 ? fmt::format("so this host's {} ranks need {}, ", ranks, InBytes(all)) : "",
            limit < host.physical ? "the control group (cgroup) allows" : "the host has",
            InBytes(limit)),
        ranks > 1 && need.total() <= limit ? "run fewer ranks on each host" : "use more memory");
  }
  // The batches and lists of open sources are mapped already.
  if (host.address_space && need.total() - need.batches - need.lists > *host.address_space) {
    return refuse(fmt::format("but the limit on address space (ulimit -v) leaves {}",
                              InBytes(*host.address_space)),
                  "raise that limit");
  }
  return std::nullopt;
}

int64_t ActivationBytes(const std::vector<const Plan*>& plans) {
  int64_t arena = 0;
  int64_t saved = 0;
  for (const Plan* plan : plans) {
    arena = std::max(arena, plan->arena_bytes);
    if (plan->loss != kNoValue) saved += plan->saved_bytes;  // Counted only for the forward half.
  }
  return arena + saved;
}

}  // namespace doppio
