#include "world/open_mpi.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <utility>

#include "base/text.h"

namespace doppio {
namespace {

// `--map-by node` and `--map-by ppr:2:node` deal ranks to hosts and say nothing of cores.
bool MappingNamesCores(std::string policy) {
  for (char& letter : policy) letter = static_cast<char>(std::tolower(letter));
  constexpr std::string_view kWords[] = {"pe=",     "pe-list", "hwthread", "core",    "cache",
                                         "package", "socket",  "numa",     "rankfile"};
  return std::ranges::any_of(
      kWords, [&](std::string_view word) { return policy.find(word) != std::string::npos; });
}

// InfiniBand, Omni-Path, TrueScale, RoCE and EFA adapters all register here.
bool HasFabricAdapter() {
  std::error_code absent;
  const std::filesystem::directory_iterator adapters("/sys/class/infiniband", absent);
  return adapters != std::filesystem::directory_iterator() ||
         std::filesystem::exists("/dev/hfi1_0", absent) ||
         std::filesystem::exists("/dev/ipath", absent);
}

// Open MPI takes 4 MB of it for each rank, and needs TCP within a host if that fails.
bool HasRoomInDevShm(int ranks) {
  constexpr uintmax_t kBytesPerRank = 8 << 20;
  std::error_code absent;
  const uintmax_t room = std::filesystem::space("/dev/shm", absent).capacity;
  return !absent && room >= kBytesPerRank * ranks;
}

}  // namespace

OpenMpiSettings::OpenMpiSettings(Environment environment, const std::vector<std::string>& files)
    : environment_(std::move(environment)) {
  for (const std::string& path : files) {
    decltype(from_files_) values;  // Within a file, the last line wins.
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      line.resize(std::min(line.find('#'), line.size()));
      std::erase_if(line, [](unsigned char letter) { return std::isspace(letter) != 0; });
      const size_t equals = line.find('=');
      if (equals != std::string::npos) values[line.substr(0, equals)] = line.substr(equals + 1);
    }
    from_files_.merge(values);
  }
}

OpenMpiSettings OpenMpiSettings::OfThisProcess() {
  Environment environment = Environment::OfThisProcess();
  // Files named by --tune, by -am and in place of the usual ones.
  std::vector<std::string> files;
  for (const char* list : {"envar_file_prefix", "param_file_prefix", "param_files"}) {
    const std::string variable = fmt::format("OMPI_MCA_mca_base_{}", list);
    for (const std::string& file : Split(environment.Text(variable), ',')) files.push_back(file);
  }
  if (!environment.Has("OMPI_MCA_mca_base_param_files")) {
    files.push_back(fmt::format("{}/.openmpi/mca-params.conf", environment.Text("HOME")));
    files.push_back(fmt::format("{}/etc/openmpi-mca-params.conf", environment.Text("OPAL_PREFIX")));
    files.emplace_back("/etc/openmpi/openmpi-mca-params.conf");
  }
  return {std::move(environment), files};
}

bool OpenMpiSettings::ChooseCores() const {
  constexpr std::string_view kParameters[] = {
      "hwloc_base_binding_policy", "hwloc_base_bind_to_core",
      "hwloc_base_bind_to_socket", "rmaps_base_cpus_per_proc",
      "rmaps_base_cpus_per_rank",  "rmaps_ppr_n_persocket",
      "rmaps_rank_file_path",      "orte_rankfile"};
  const auto is_set = [this](std::string_view name) { return !Value(name).empty(); };
  return std::ranges::any_of(kParameters, is_set) || ListCpus() ||
         MappingNamesCores(Value("rmaps_base_mapping_policy"));
}

bool OpenMpiSettings::ListCpus() const {
  return !Value("hwloc_base_cpu_set").empty() || !Value("hwloc_base_cpu_list").empty();
}

std::optional<std::string> OpenMpiSettings::MtlWithoutPsm() const {
  // The cm layer runs on nothing but an mtl.
  const std::string pml = Value("pml");
  if (!pml.starts_with('^') && pml.find("cm") != std::string::npos) return std::nullopt;
  return Without("mtl", "psm,psm2");
}

std::optional<std::string> OpenMpiSettings::Without(std::string_view framework,
                                                    std::string_view components) const {
  const std::string chosen = Value(framework);
  if (chosen.empty()) return fmt::format("^{}", components);
  if (chosen.starts_with('^')) return fmt::format("{},{}", chosen, components);
  return std::nullopt;
}

bool OpenMpiSettings::ChooseInterfaces() const {
  return !Value("btl_tcp_if_include").empty() || !Value("btl_tcp_if_exclude").empty();
}

std::string OpenMpiSettings::Value(std::string_view name) const {
  const std::string variable = fmt::format("OMPI_MCA_{}", name);
  if (environment_.Has(variable)) return std::string(environment_.Text(variable));
  const auto found = from_files_.find(name);
  return found == from_files_.end() ? "" : found->second;
}

bool HasBindingFlag(int launcher_pid) {
  const std::vector<std::string> words = CommandLineOf(launcher_pid);
  for (size_t i = 0; i + 1 < words.size(); ++i) {
    if (words[i].ends_with("-bind-to")) return true;
    if (words[i].ends_with("-map-by") && MappingNamesCores(words[i + 1])) return true;
  }
  return false;
}

void SkipAbsentFabrics() {
  if (HasFabricAdapter()) return;
  if (const std::optional<std::string> mtl = OpenMpiSettings::OfThisProcess().MtlWithoutPsm()) {
    setenv("OMPI_MCA_mtl", mtl->c_str(), /*replace=*/1);
  }
}

void ConfineMpi(const World& world, const std::string& interface) {
  const OpenMpiSettings settings = OpenMpiSettings::OfThisProcess();
  // Its TCP listens on all interfaces, whichever it uses.
  const std::optional<std::string> btl = settings.Without("btl", "tcp");
  if (world.local_size == world.size && btl && btl->find("vader") == std::string::npos &&
      HasRoomInDevShm(world.size)) {
    setenv("OMPI_MCA_btl", btl->c_str(), /*replace=*/1);
  }
  if (!interface.empty()) {
    setenv("OMPI_MCA_btl_tcp_if_include", interface.c_str(), /*replace=*/1);
    unsetenv("OMPI_MCA_btl_tcp_if_exclude");
  } else if (!settings.ChooseInterfaces()) {
    // The first two are its default.
    setenv("OMPI_MCA_btl_tcp_if_exclude", "127.0.0.1/8,sppp,docker0,virbr0", /*replace=*/1);
  }
}

}  // namespace doppio
