#pragma once

#include <string>
#include <vector>

#include "cli/verb_runs.h"

namespace doppio {

// A flag as one verb takes it.
struct VerbFlag {
  std::string name;
  std::string value;    // What stands for it in the help, such as "FILE" or "fp32|bf16".
  std::string meaning;  // If it differs from the flag's own description.
};

struct FlagGroup {
  std::string title;
  std::vector<VerbFlag> flags;
};

// The one source of what a verb accepts, of its help, of the manual page and of completion.
struct Verb {
  std::string name;
  std::string summary;
  std::string arguments;  // For the line of usage.
  std::string example;
  std::vector<FlagGroup> groups;
  void (*run)(const VerbCall&) = nullptr;                        // On the ranks of a job,
  void (*run_alone)(const std::vector<std::string>&) = nullptr;  // or without one.
  std::string operand;  // Such as "IMAGE", if it needs some.
  bool takes_ranks = true;

  bool Takes(const std::string& flag) const;
};

// `launch` and `help` are among them, and have neither function.
const std::vector<Verb>& Verbs();
// Throws Error if there is none.
const Verb& VerbNamed(const std::string& name);

}  // namespace doppio
