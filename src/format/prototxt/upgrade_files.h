#pragma once

#include <string>

namespace doppio {

// Each function reads a file in any version of the format and writes it in the current form, whole
// or not at all. The two paths may be equal. They log what has no effect, and throw Error.
void UpgradeNetText(const std::string& input, const std::string& output);
void UpgradeNetBinary(const std::string& input, const std::string& output);
void UpgradeSolverText(const std::string& input, const std::string& output);

}  // namespace doppio
