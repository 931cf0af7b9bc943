#pragma once

namespace doppio {

// Does all that the `caffe` program does, and returns its exit status. Call it once, first thing
// in main: it may start the program afresh to give OpenMP its settings. It is in the library
// doppio_command_line.
int RunCommandLine(int argc, char** argv);

}  // namespace doppio
