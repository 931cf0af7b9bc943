#include <gflags/gflags.h>
#include <glog/logging.h>

#include "data/image_mean.h"
#include "format/atomic_file.h"
#include "tool_main.h"

DEFINE_string(backend, "lmdb", "lmdb or leveldb. Either reads both: the store shows its kind.");

namespace {

void ComputeMean(const std::vector<std::string>& arguments) {
  doppio::ParseBackend(FLAGS_backend, "--backend");
  doppio::RecordReader records({.path = arguments[0]}, doppio::Access::kInOrder);
  const bool has_output = arguments.size() > 1;
  if (has_output) doppio::PrepareOutputPath(arguments[1], "");

  const doppio::StoredBlob mean = doppio::MeanImage(records);
  LOG(INFO) << "Processed " << records.size() << " files.";
  if (has_output) {
    LOG(INFO) << "Write to " << arguments[1];
    doppio::WriteBlobFile(arguments[1], mean);
  }
  const std::vector<double> channel_means = doppio::ChannelMeans(mean);
  LOG(INFO) << "Number of channels: " << channel_means.size();
  for (size_t channel = 0; channel < channel_means.size(); ++channel) {
    LOG(INFO) << "mean_value channel [" << channel << "]: " << channel_means[channel];
  }
}

}  // namespace

int main(int argc, char** argv) {
  const doppio::Tool tool{
      .usage = "compute_image_mean [--backend=lmdb|leveldb] DB [OUTPUT]",
      .description =
          "Logs the mean of each channel of a store's images, for mean_value, and writes the\n"
          "mean image to OUTPUT, for mean_file.",
      .min_arguments = 1,
      .max_arguments = 2,
      .run = ComputeMean};
  return doppio::RunTool(tool, argc, argv);
}
