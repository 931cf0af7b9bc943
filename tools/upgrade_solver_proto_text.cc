#include "format/prototxt/upgrade_files.h"
#include "tool_main.h"

int main(int argc, char** argv) {
  const doppio::Tool tool{
      .usage = "upgrade_solver_proto_text INPUT OUTPUT",
      .description =
          "Reads a solver prototxt, and writes it with `type` in place of `solver_type`.\n"
          "Comments and the hints of Caffe's forks are lost.",
      .min_arguments = 2,
      .max_arguments = 2,
      .run = [](const auto& paths) { doppio::UpgradeSolverText(paths[0], paths[1]); }};
  return doppio::RunTool(tool, argc, argv);
}
