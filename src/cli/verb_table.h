#pragma once

#include <string>
#include <vector>

#include "cli/verb_runs.h"

namespace doppio {

// A flag as one verb takes it.
struct VerbFlag {
  std::string name;
  std::string value;    // The value's placeholder in the help, such as "FILE" or "fp32|bf16".
  std::string meaning;  // If not empty, it replaces the flag's own description.
};

struct FlagGroup {
  std::string title;
  std::vector<VerbFlag> flags;
};

// The one source of what a verb accepts, of its help, of the manual page and of completion.
struct Verb {
  std::string name;
  std::string summary;
  std::string arguments;  // The arguments that the usage line shows.
  std::string example;
  std::vector<FlagGroup> groups;
  void (*run)(const VerbCall&) = nullptr;  // Set for a verb that runs on the ranks of a job.
  // Set for a verb that joins no job.
  void (*run_alone)(const std::vector<std::string>&) = nullptr;
  std::string operand;  // The name of the verb's operands, such as "IMAGE", if it needs some.
  bool takes_ranks = true;
  bool takes_one_operand = false;

  bool Takes(const std::string& flag) const;
};

// Returns all verbs, including `launch` and `help`, which have neither `run` nor `run_alone`.
const std::vector<Verb>& Verbs();
// Returns the verb of that name. Throws Error if there is none.
const Verb& VerbNamed(const std::string& name);

}  // namespace doppio
