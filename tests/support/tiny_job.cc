#include "support/tiny_job.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include "base/text.h"
#include "format/weights/weights.h"
#include "support/store_builder.h"

namespace doppio::test {
namespace {

// Tests name lines of these two files by number.
constexpr const char* kNet = R"(name: "tiny"
layer { name: "data" type: "Data" top: "data" top: "label" include { phase: TRAIN }
  transform_param { scale: 0.01 mean_value: 128 crop_size: 6 mirror: true }
  data_param { source: "train_lmdb" backend: LMDB batch_size: 4 shuffle: true } }
layer { name: "data" type: "Data" top: "data" top: "label" include { phase: TEST }
  transform_param { scale: 0.01 mean_value: 128 crop_size: 6 mirror: true }
  data_param { source: "test_lmdb" backend: LMDB batch_size: 3 } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param { num_output: 5 kernel_size: 3 weight_filler { type: "xavier" } } }
layer { name: "norm" type: "BatchNorm" bottom: "conv" top: "conv"
  batch_norm_param { moving_average_fraction: 0.8 } }
layer { name: "gain" type: "Scale" bottom: "conv" top: "conv" scale_param { bias_term: true } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "fc1" type: "InnerProduct" bottom: "conv" top: "fc1"
  inner_product_param { num_output: 7 weight_filler { type: "xavier" } } }
layer { name: "drop" type: "Dropout" bottom: "fc1" top: "fc1" }
layer { name: "fc2" type: "InnerProduct" bottom: "fc1" top: "fc2" param { name: "tied" }
  inner_product_param { num_output: 7 weight_filler { type: "xavier" } } }
layer { name: "fc3" type: "InnerProduct" bottom: "fc2" top: "fc3" param { name: "tied" }
  inner_product_param { num_output: 7 } }
layer { name: "score" type: "InnerProduct" bottom: "fc3" top: "score"
  inner_product_param { num_output: 4 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "score" bottom: "label" top: "loss" }
layer { name: "accuracy" type: "Accuracy" bottom: "score" bottom: "label" top: "accuracy"
  include { phase: TEST } }
)";

constexpr const char* kSolver = R"(net: "net.prototxt"
base_lr: 0.02
lr_policy: "fixed"
momentum: 0.9
weight_decay: 0.01
max_iter: 6
display: 1
test_iter: 5
test_interval: 3
random_seed: 7
)";

}  // namespace

TinyJob::TinyJob() {
  Write("net.prototxt", kNet);
  Write("solver.prototxt", kSolver);
  // Prime counts, so that epochs end in mid-batch.
  WriteRandomStore(Path("train_lmdb"), 19, {3, 8, 8}, kClasses, /*seed=*/1);
  WriteRandomStore(Path("test_lmdb"), 17, {3, 8, 8}, kClasses, /*seed=*/2);
}

ProcessResult TinyJob::Caffe(const std::string& arguments, const Launch& launch) const {
  // Those flags choose a device, and `check` uses none.
  const char* flags = arguments.starts_with("check") ? "" : "$DOPPIO_TEST_FLAGS";
  // One thread by default, since tests run side by side.
  return RunShell(path(), fmt::format("OMP_NUM_THREADS=1 {} {}{} {} {}", launch.environment,
                                      launch.mpirun ? Mpirun(launch.ranks) : "", Tool("caffe"),
                                      flags, arguments));
}

std::string TinyJob::Train(const std::string& name, const std::string& fields, int ranks,
                           const std::string& flags) const {
  const ProcessResult result =
      Caffe(fmt::format(R"(train --solver=solver.prototxt --set='snapshot_prefix: "{}" {}' {})",
                        name, fields, flags),
            {.ranks = ranks});
  EXPECT_EQ(result.status, 0) << result.output;
  return result.output;
}

void TinyJob::Edit(std::string_view file, std::string_view from, std::string_view to) const {
  std::string text = Read(file);
  const size_t at = text.find(from);
  ASSERT_NE(at, std::string::npos) << file << " has no " << from;
  Write(file, text.replace(at, from.size(), to));
}

std::vector<float> TinyJob::Weights(std::string_view file) const {
  std::vector<LayerWeights> layers = ReadWeights(Path(file));
  std::ranges::sort(layers, {}, &LayerWeights::name);
  std::vector<float> values;
  for (const LayerWeights& layer : layers) {
    for (const std::optional<StoredBlob>& blob : layer.blobs) {
      if (blob) values.insert(values.end(), blob->data.begin(), blob->data.end());
    }
  }
  EXPECT_FALSE(values.empty()) << file;
  return values;
}

std::vector<float> NumbersAfter(const std::string& log, std::string_view lead) {
  std::vector<float> numbers;
  for (size_t at = log.find(lead); at != std::string::npos; at = log.find(lead, at + 1)) {
    numbers.push_back(std::strtof(log.c_str() + at + lead.size(), nullptr));
  }
  return numbers;
}

std::vector<std::string> Messages(const std::string& log, char severity) {
  std::vector<std::string> messages;
  for (const std::string& line : Split(log, '\n')) {
    const size_t end = line.find("] ");
    if (line[0] == severity && end != std::string::npos) messages.push_back(line.substr(end + 2));
  }
  return messages;
}

}  // namespace doppio::test
