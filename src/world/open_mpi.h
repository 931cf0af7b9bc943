#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "world/environment.h"
#include "world/world.h"

namespace doppio {

// What the user or the site has told Open MPI: its MCA parameters, which mpirun's flags set too.
class OpenMpiSettings {
 public:
  // A variable outranks the parameter files, and an earlier file a later one.
  OpenMpiSettings(Environment environment, const std::vector<std::string>& files);
  static OpenMpiSettings OfThisProcess();

  // Whether they say which cores a rank gets. If not, a binding is only Open MPI's default.
  bool ChooseCores() const;
  // Whether they confine all ranks of a host to one list of CPUs.
  bool ListCpus() const;
  // The `mtl` parameter with PSM and PSM2 left out too, unless that would override a choice.
  std::optional<std::string> MtlWithoutPsm() const;
  // The parameter `framework` with `components` left out too, unless it lists those to use.
  std::optional<std::string> Without(std::string_view framework, std::string_view components) const;
  // Whether they say which network interfaces its TCP uses.
  bool ChooseInterfaces() const;

 private:
  std::string Value(std::string_view name) const;

  Environment environment_;
  std::map<std::string, std::string, std::less<>> from_files_;
};

// Open MPI 5 keeps its binding flags out of the ranks' variables; this finds them on its command
// line, which only the ranks on mpirun's own host can see.
bool HasBindingFlag(int launcher_pid);

// Loading the PSM libraries takes 0.2 s, nine tenths of MPI_Init. This has Open MPI pass them
// over on a host that has no adapter for them. Call it before MPI_Init.
void SkipAbsentFabrics();

// Has Open MPI's TCP use only `interface`, and leaves TCP out of a job on one host. If nobody has
// chosen an interface, it keeps TCP off the bridges that have the same address on every host, where
// it would hang. Call it before MPI_Init.
void ConfineMpi(const World& world, const std::string& interface);

}  // namespace doppio
