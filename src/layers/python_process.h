#pragma once

#include "layers/python.h"

namespace doppio {

// Returns an interpreter in a child process, which all layers that live at one time share. A child
// can be any Python, with or without a shared library, and keeps its threads, forks and signal
// handlers away from MPI. This call and those of its result throw Error.
PythonInterpreter StartPythonProcess();

}  // namespace doppio
