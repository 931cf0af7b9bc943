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

  // Empty if it is not set.
  std::string Value(std::string_view name) const;
  // The `mtl` parameter with PSM and PSM2 left out too, unless that would override a choice.
  std::optional<std::string> MtlWithoutPsm() const;
  // The parameter `framework` with `components` left out too, unless it lists those to use.
  std::optional<std::string> Without(std::string_view framework, std::string_view components) const;

 private:
  Environment environment_;
  std::map<std::string, std::string, std::less<>> from_files_;
};

// Loading the PSM libraries takes 0.2 s, nine tenths of MPI_Init. This has Open MPI pass them
// over on a host that has no adapter for them. Call it before MPI_Init.
void SkipAbsentFabrics();

// Open MPI's TCP listens on all interfaces, whichever it uses. This leaves it out of a job on one
// host. Call it before MPI_Init.
void SkipTcpWithinAHost(const World& world);

}  // namespace doppio
