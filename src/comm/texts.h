#pragma once

#include <string>
#include <vector>

#include "comm/communicator.h"

// Texts of any length, straight to and from rank 0, so that no other rank holds more than its own.
namespace doppio {

// On rank 0, the texts of all ranks. Elsewhere nothing.
std::vector<std::string> GatherTexts(Communicator& communicator, const std::string& text);
// This rank's element of rank 0's `texts`.
std::string ScatterTexts(Communicator& communicator, const std::vector<std::string>& texts);

}  // namespace doppio
