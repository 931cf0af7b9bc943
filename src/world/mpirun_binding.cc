#include "world/mpirun_binding.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "base/text.h"
#include "world/environment.h"
#include "world/open_mpi.h"
#include "world/text_file.h"

namespace doppio {
namespace {

constexpr const char* kFirstBinding = "DOPPIO_MPIRUN_CPUS";

MpirunBinding adopted_binding = MpirunBinding::kDefault;

// `--map-by node` and `--map-by ppr:2:node` deal ranks to hosts and say nothing of cores.
MpirunBinding BindingInMapping(std::string_view text) {
  const std::string policy = LowerCase(text);
  const auto has = [&](std::string_view word) { return policy.find(word) != std::string::npos; };
  if (has("pe-list") && !has("ordered")) return MpirunBinding::kSharedList;
  constexpr std::string_view kWords[] = {"pe=",     "pe-list", "hwthread", "core",    "cache",
                                         "package", "socket",  "numa",     "rankfile"};
  return std::ranges::any_of(kWords, has) ? MpirunBinding::kChosen : MpirunBinding::kDefault;
}

struct BindingOption {
  std::string_view name;
  MpirunBinding binding;  // kDefault if its value is a mapping policy, which then tells.
};

// The flags of mpirun, and the parameters of Open MPI 4 and of Open MPI 5's runtime.
constexpr BindingOption kBindingOptions[] = {
    {"bind-to", MpirunBinding::kChosen},
    {"bindto", MpirunBinding::kChosen},
    {"bind-to-core", MpirunBinding::kChosen},
    {"bind-to-socket", MpirunBinding::kChosen},
    {"cpus-per-proc", MpirunBinding::kChosen},
    {"cpus-per-rank", MpirunBinding::kChosen},
    {"npersocket", MpirunBinding::kChosen},
    {"rankfile", MpirunBinding::kChosen},
    {"cpu-list", MpirunBinding::kSharedList},
    {"cpu-set", MpirunBinding::kSharedList},
    {"map-by", MpirunBinding::kDefault},
    {"mapby", MpirunBinding::kDefault},
    {"hwloc_base_binding_policy", MpirunBinding::kChosen},
    {"hwloc_base_bind_to_core", MpirunBinding::kChosen},
    {"hwloc_base_bind_to_socket", MpirunBinding::kChosen},
    {"rmaps_base_cpus_per_proc", MpirunBinding::kChosen},
    {"rmaps_base_cpus_per_rank", MpirunBinding::kChosen},
    {"rmaps_ppr_n_persocket", MpirunBinding::kChosen},
    {"rmaps_rank_file_path", MpirunBinding::kChosen},
    {"orte_rankfile", MpirunBinding::kChosen},
    {"hwloc_base_cpu_list", MpirunBinding::kSharedList},
    {"hwloc_base_cpu_set", MpirunBinding::kSharedList},
    {"rmaps_base_mapping_policy", MpirunBinding::kDefault},
    {"hwloc_default_binding_policy", MpirunBinding::kChosen},
    {"hwloc_default_cpu_list", MpirunBinding::kSharedList},
    {"rmaps_default_mapping_policy", MpirunBinding::kDefault},
};

MpirunBinding BindingOf(const BindingOption& option, std::string_view value) {
  return option.binding == MpirunBinding::kDefault ? BindingInMapping(value) : option.binding;
}

}  // namespace

MpirunBinding BindingInFlags(const std::vector<std::string>& words) {
  MpirunBinding binding = MpirunBinding::kDefault;
  for (size_t i = 1; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (!word.starts_with('-') && !words[i - 1].ends_with("mca")) continue;
    const size_t begin = std::min(word.find_first_not_of('-'), word.size());
    const size_t equals = word.find('=');
    const std::string name = word.substr(begin, equals - begin);
    const auto* option = std::ranges::find(kBindingOptions, name, &BindingOption::name);
    if (option == std::end(kBindingOptions)) continue;
    const std::string next = i + 1 < words.size() ? words[i + 1] : "";
    binding = std::max(
        binding, BindingOf(*option, equals == std::string::npos ? next : word.substr(equals + 1)));
  }
  return binding;
}

MpirunBinding BindingInSettings(const OpenMpiSettings& settings) {
  MpirunBinding binding = MpirunBinding::kDefault;
  for (const BindingOption& option : kBindingOptions) {
    const std::string value = settings.Value(option.name);
    if (!value.empty()) binding = std::max(binding, BindingOf(option, value));
  }
  return binding;
}

MpirunBinding KnownBinding() {
  return std::max({adopted_binding, BindingInSettings(OpenMpiSettings::OfThisProcess()),
                   BindingInFlags(CommandLineOf(LauncherPid("OMPI_COMM_WORLD_RANK")))});
}

void RememberBinding(const Cpus& cpus) {
  setenv(kFirstBinding, fmt::format("{}", fmt::join(cpus, ",")).c_str(), /*replace=*/0);
}

bool AdoptBinding(MpirunBinding binding) {
  adopted_binding = binding;
  const char* first = std::getenv(kFirstBinding);
  if (binding == MpirunBinding::kDefault || first == nullptr) return false;
  Cpus cpus;
  for (const std::string& cpu : Split(first, ',')) cpus.push_back(ParseInt(cpu).value_or(0));
  return BindTo(cpus);
}

}  // namespace doppio
