#include "doppio/command_line.h"

int main(int argc, char** argv) { return doppio::RunCommandLine(argc, argv); }
