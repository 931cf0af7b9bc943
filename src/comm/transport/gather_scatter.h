#pragma once

#include <string>
#include <vector>

#include "comm/transport/communicator.h"

// These move texts of any length straight to and from rank 0, so that no other rank holds more than
// its own.
namespace doppio {

// Returns the texts of all ranks on rank 0, and nothing on the others.
std::vector<std::string> GatherTexts(Communicator& communicator, const std::string& text);
// Returns this rank's element of rank 0's `texts`.
std::string ScatterTexts(Communicator& communicator, const std::vector<std::string>& texts);

}  // namespace doppio
