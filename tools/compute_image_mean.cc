#include <gflags/gflags.h>
#include <glog/logging.h>

#include <optional>

#include "data/convert/image_mean.h"
#include "format/io/output_guard.h"
#include "tool_main.h"

DEFINE_string(backend, "lmdb", "lmdb or leveldb. Either reads both: the store shows its kind.");

namespace {

bool IsMeanImage(const std::string& path) { return !doppio::ReadBlobFile(path).data.empty(); }

void ComputeMean(const std::vector<std::string>& arguments) {
  doppio::ParseBackend(FLAGS_backend, "--backend");
  doppio::RecordReader records({.path = arguments[0]}, doppio::Access::kInOrder);
  std::optional<doppio::OutputFile> output;
  if (arguments.size() > 1) output = {arguments[1], {"mean image", IsMeanImage}, ""};

  const doppio::StoredBlob mean = doppio::MeanImage(records);
  LOG(INFO) << "Processed " << records.size() << " files.";
  if (output) {
    LOG(INFO) << "Write to " << output->path();
    output->Recheck();
    doppio::WriteBlobFile(output->path(), mean);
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
