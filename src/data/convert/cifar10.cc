#include "data/convert/cifar10.h"

#include <fmt/core.h>

#include <filesystem>
#include <span>
#include <system_error>
#include <vector>

#include "base/error.h"
#include "base/progress_bar.h"
#include "base/shape.h"
#include "data/convert/gzip_reader.h"
#include "data/stores/datum.h"
#include "data/stores/store_writer.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;

constexpr int kTrainFiles = 5;
constexpr int kImagesPerFile = 10000;
constexpr int kClasses = 10;

constexpr std::string_view kGetTheData =
    "use the files of CIFAR-10's binary version, which data/cifar10/get_cifar10.sh fetches";

GzipReader OpenBatchFile(const fs::path& folder, const std::string& name) {
  std::error_code ignored;
  for (const fs::path& path : {folder / name, folder / (name + ".gz")}) {
    if (fs::exists(path, ignored)) return GzipReader(path);
  }
  const fs::path unpacked = folder / "cifar-10-batches-bin";
  throw Error((folder / name).string(), "the file does not exist",
              fs::exists(unpacked / name, ignored)
                  ? fmt::format("give \"{}\" as the input folder", unpacked.string())
                  : std::string(kGetTheData));
}

// A file has no header. Each record is a label byte, then the red, green and blue planes, and
// Caffe keeps them in that order.
void AppendBatchFile(GzipReader& file, int first_key, StoreWriter& writer, ProgressBar& bar) {
  const Shape shape{3, 32, 32};
  std::vector<uint8_t> record(1 + shape.Count());
  for (int i = 0; i < kImagesPerFile; ++i, bar.Advance()) {
    if (!file.Read(record)) {
      throw Error(file.path(),
                  fmt::format("the file is cut short: it holds {} of {} images", i, kImagesPerFile),
                  kGetTheData);
    }
    const int label = record[0];
    if (label >= kClasses) {
      throw Error(file.path(), fmt::format("image {} has label {}, not one of 0 to 9", i, label),
                  kGetTheData);
    }
    writer.Append(fmt::format("{:05}", first_key + i),
                  SerializeDatum(shape, std::span(record).subspan(1), label, ChannelOrder::kRgb));
  }
  file.ExpectEnd(fmt::format("{} images", kImagesPerFile), kGetTheData);
}

}  // namespace

void ConvertCifar10(const std::string& input_folder, const std::string& output_folder,
                    Backend backend) {
  std::vector<GzipReader> train_files;
  train_files.reserve(kTrainFiles);
  for (int i = 0; i < kTrainFiles; ++i) {
    train_files.push_back(OpenBatchFile(input_folder, fmt::format("data_batch_{}.bin", i + 1)));
  }
  GzipReader test_file = OpenBatchFile(input_folder, "test_batch.bin");

  const std::string suffix(NameOf(backend));
  StoreWriter train(fs::path(output_folder) / ("cifar10_train_" + suffix), backend);
  StoreWriter test(fs::path(output_folder) / ("cifar10_test_" + suffix), backend);
  ProgressBar bar({"Converting", (kTrainFiles + 1) * kImagesPerFile});
  for (int i = 0; i < kTrainFiles; ++i) {
    AppendBatchFile(train_files[i], i * kImagesPerFile, train, bar);
  }
  AppendBatchFile(test_file, 0, test, bar);
  test.Close();
  train.Finish();
  test.Finish();
}

}  // namespace doppio
