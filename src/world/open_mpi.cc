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
  // Open MPI 5 leaves binding to a launcher that has files of its own.
  files.push_back(fmt::format("{}/.prte/mca-params.conf", environment.Text("HOME")));
  return {std::move(environment), files};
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

std::string OpenMpiSettings::Value(std::string_view name) const {
  for (const char* project : {"OMPI", "PRTE"}) {
    const std::string variable = fmt::format("{}_MCA_{}", project, name);
    if (environment_.Has(variable)) return std::string(environment_.Text(variable));
  }
  const auto found = from_files_.find(name);
  return found == from_files_.end() ? "" : found->second;
}

void SkipAbsentFabrics() {
  if (HasFabricAdapter()) return;
  if (const std::optional<std::string> mtl = OpenMpiSettings::OfThisProcess().MtlWithoutPsm()) {
    setenv("OMPI_MCA_mtl", mtl->c_str(), /*replace=*/1);
  }
}

void SkipTcpWithinAHost(const World& world) {
  const std::optional<std::string> btl = OpenMpiSettings::OfThisProcess().Without("btl", "tcp");
  if (world.local_size == world.size && btl && btl->find("vader") == std::string::npos &&
      HasRoomInDevShm(world.size)) {
    setenv("OMPI_MCA_btl", btl->c_str(), /*replace=*/1);
  }
}

}  // namespace doppio
