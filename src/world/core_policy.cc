#include "world/core_policy.h"

#include <algorithm>
#include <span>

#include "base/shape.h"

namespace doppio {
namespace {

Cpus CpusOf(std::span<const Cpus> cores) {
  Cpus cpus;
  for (const Cpus& core : cores) cpus.insert(cpus.end(), core.begin(), core.end());
  std::ranges::sort(cpus);
  return cpus;
}

// How many ranks run on this rank's `cpus`, given that launchers spread ranks evenly.
int RanksSharing(int cpus, const CoreFacts& facts) {
  if (facts.shared_cores || facts.host_cpus <= cpus) return facts.local_size;
  return static_cast<int>(CeilDiv(facts.local_size * cpus, facts.host_cpus));
}

// Neighbouring cores, so that a rank stays on one socket where it can.
Cpus OwnSlice(const CoreFacts& facts) {
  const size_t begin = facts.cores.size() * facts.local_rank / facts.local_size;
  const size_t end = facts.cores.size() * (facts.local_rank + 1) / facts.local_size;
  return CpusOf(std::span(facts.cores).subspan(begin, end - begin));
}

}  // namespace

CoreDecision DecideCores(const CoreFacts& facts) {
  const int cores = static_cast<int>(facts.cores.size());
  const int cpus = static_cast<int>(CpusOf(facts.cores).size());
  const int sharing = RanksSharing(cpus, facts);
  const int cores_each = cores / sharing;
  int fair_share = cores_each;
  if (facts.quota) {
    fair_share = std::min(fair_share, static_cast<int>(*facts.quota / facts.local_size));
  }

  CoreDecision decision;
  const int threads = facts.threads.value_or(std::max(fair_share, 1));
  const bool has_spare_time =
      !facts.quota || int64_t{threads} * facts.local_size + 1 <= static_cast<int64_t>(*facts.quota);
  decision.share = {.threads = threads,
                    .oversubscribed = threads > fair_share,
                    .spare = int64_t{threads} * sharing < cores && has_spare_time};
  if (facts.default_binding) {
    decision.bind_to = threads <= cores_each ? OwnSlice(facts) : CpusOf(facts.cores);
  } else {
    decision.too_narrow = threads > cpus && facts.host_cpus > cpus;
  }
  return decision;
}

Pinning DecidePinning(const CoreFacts& facts) {
  const Cpus all = CpusOf(facts.cores);
  if (facts.left_to_openmp) {
    return {.helpers = all, .why_not = "OMP_PROC_BIND or OMP_PLACES decides"};
  }
  const CoreShare share = DecideCores(facts).share;
  const int ranks = RanksSharing(static_cast<int>(all.size()), facts);
  if (share.oversubscribed) return {.why_not = "they outnumber the cores"};
  if (int64_t{ranks} * share.threads != std::ssize(facts.cores)) {
    return {.why_not = "they leave cores free, which other jobs may use"};
  }
  if (ranks != 1 && ranks != facts.local_size) {
    return {.why_not = "it is not known which ranks share these cores"};
  }
  const int64_t first = ranks == 1 ? 0 : int64_t{facts.local_rank} * share.threads;
  const std::span own = std::span(facts.cores).subspan(first, share.threads);
  Pinning pinning{.threads = {own.begin(), own.end()},
                  .helpers = own.size() > 1 ? CpusOf(own) : all};
  pinning.threads[0] = CpusOf(own);
  return pinning;
}

}  // namespace doppio
