#pragma once

#include <string>

// Where a relative path to a file that is read leads. It starts at the working directory, as in
// Caffe. Scripts for rank tables give each rank an empty one, so the solver's folder is tried next.
// Like the working directory, that folder is the whole process's. Outputs never go by it.
namespace doppio {

// Call it before any thread that reads files is started.
void AlsoLookBeside(const std::string& solver);

// `path` with a leading "~" expanded, unless nothing has that name in the working directory and
// something has beside the solver. The first time, it says so in the log.
std::string FindInput(const std::string& path);

// For the fix of a path that leads nowhere: "a relative one starts at ...", with each folder.
std::string WhereRelativePathsStart();

}  // namespace doppio
