#include "format/prototxt/upgrade_files.h"
#include "tool_main.h"

int main(int argc, char** argv) {
  const doppio::Tool tool{
      .usage = "upgrade_net_proto_text INPUT OUTPUT",
      .description =
          "Reads a net prototxt in the V0, V1 or current syntax, and writes it in the current "
          "one.\n"
          "Comments and the hints of Caffe's forks are lost.",
      .min_arguments = 2,
      .max_arguments = 2,
      .run = [](const auto& paths) { doppio::UpgradeNetText(paths[0], paths[1]); }};
  return doppio::RunTool(tool, argc, argv);
}
