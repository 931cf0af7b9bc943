#include <gflags/gflags.h>
#include <glog/logging.h>

#include "data/convert/mnist.h"
#include "data/stores/store.h"
#include "tool_main.h"

DEFINE_string(backend, "lmdb", "The kind of store to write: lmdb or leveldb.");

namespace {

void Convert(const std::vector<std::string>& arguments) {
  const doppio::Backend backend = doppio::ParseBackend(FLAGS_backend, "--backend");
  const int64_t records = doppio::ConvertMnist(arguments[0], arguments[1], arguments[2], backend);
  LOG(INFO) << "Wrote " << records << " records to " << arguments[2];
}

}  // namespace

int main(int argc, char** argv) {
  const doppio::Tool tool{
      .usage = "convert_mnist_data [--backend=lmdb|leveldb] IMAGES LABELS DB",
      .description = "Converts a pair of files in MNIST's format, gzipped or not, to a new store.",
      .min_arguments = 3,
      .max_arguments = 3,
      .run = Convert};
  return doppio::RunTool(tool, argc, argv);
}
