#pragma once

#include <string>

namespace doppio {

// Each reads a file of any year and writes it in the current form, whole or not at all. The two
// paths may be equal. They log what has no effect, and throw Error.
void UpgradeNetText(const std::string& input, const std::string& output);
void UpgradeNetBinary(const std::string& input, const std::string& output);
void UpgradeSolverText(const std::string& input, const std::string& output);

}  // namespace doppio
