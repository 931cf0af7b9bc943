#pragma once

#include <string>

// A relative input path starts at the working directory, as in Caffe. Launch scripts for rank
// tables give each rank an empty working directory, so the solver's folder is tried next. Like the
// working directory, that folder is shared by the whole process. Output paths never use it.
namespace doppio {

// Makes FindInput look in the folder of `solver` too. Call it before starting any thread that reads
// files.
void AlsoLookBeside(const std::string& solver);

// Returns `path` with a leading "~" expanded. If a relative path exists only beside the solver, it
// returns the path there, and logs that the first time.
std::string FindInput(const std::string& path);

// Returns "a relative one starts at ..." with each searched folder, for the fix of a missing path.
std::string WhereRelativePathsStart();

}  // namespace doppio
