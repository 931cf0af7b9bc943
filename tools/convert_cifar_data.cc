#include <glog/logging.h>

#include "data/convert/cifar10.h"
#include "data/stores/store.h"
#include "tool_main.h"

namespace {

void Convert(const std::vector<std::string>& arguments) {
  const std::string& backend = arguments[2];
  doppio::ConvertCifar10(arguments[0], arguments[1], doppio::ParseBackend(backend, ""));
  LOG(INFO) << "Wrote cifar10_train_" << backend << " and cifar10_test_" << backend << " in "
            << arguments[1];
}

}  // namespace

int main(int argc, char** argv) {
  const doppio::Tool tool{
      .usage = "convert_cifar_data INPUT_FOLDER OUTPUT_FOLDER lmdb|leveldb",
      .description =
          "Converts the binary version of CIFAR-10 (data_batch_1.bin to data_batch_5.bin and\n"
          "test_batch.bin) to the new stores cifar10_train_BACKEND and cifar10_test_BACKEND.",
      .min_arguments = 3,
      .max_arguments = 3,
      .run = Convert};
  return doppio::RunTool(tool, argc, argv);
}
