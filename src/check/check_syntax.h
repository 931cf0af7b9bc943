#pragma once

#include <string>
#include <vector>

#include "base/problems.h"
#include "format/prototxt/net_definition.h"
#include "format/prototxt/solver_definition.h"

// What can be said of a net from its text alone. Nothing here opens a file that the net names,
// needs a shape or runs a program's code.
namespace doppio {

struct SyntaxFindings {
  Problems problems;
  std::vector<std::string> notices;  // Of settings that have no effect.
};

// Checks each layer of `file`, which is a whole net, in every phase that can include it.
SyntaxFindings CheckSyntax(const NetDefinition& file);

// Checks the nets that are written inside a solver. Throws Error.
void CheckInlineSyntax(const SolverDefinition& definition);

struct SyntaxCheck {
  std::string model;
  bool json = false;
};
// Reads a net file and checks it. If `prints`, it also tells what it finds. Throws Error.
void CheckModelSyntax(const SyntaxCheck& request, bool prints);

}  // namespace doppio
