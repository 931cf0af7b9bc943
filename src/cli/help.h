#pragma once

#include <string>

#include "cli/verb_table.h"

// What the `caffe` program says of itself.
namespace doppio {

std::string Overview();
std::string HelpOn(const Verb& verb);
std::string VersionText();

// For the packages: caffe(1) in roff, and a script for bash-completion.
std::string ManualPage();
std::string BashCompletion();

}  // namespace doppio
