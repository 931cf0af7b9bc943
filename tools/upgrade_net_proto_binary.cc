#include "format/prototxt/upgrade_files.h"
#include "tool_main.h"

int main(int argc, char** argv) {
  const doppio::Tool tool{
      .usage = "upgrade_net_proto_binary INPUT OUTPUT",
      .description =
          "Reads a .caffemodel in the V0, V1 or current form, and writes it in the current one.",
      .min_arguments = 2,
      .max_arguments = 2,
      .run = [](const auto& paths) { doppio::UpgradeNetBinary(paths[0], paths[1]); }};
  return doppio::RunTool(tool, argc, argv);
}
