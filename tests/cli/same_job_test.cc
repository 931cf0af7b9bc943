// Ranks that were given different jobs. Each runs in a folder of its own, as on two hosts.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <future>

#include "base/version.h"
#include "format/io/stored_blob.h"
#include "support/image_files.h"
#include "support/store_builder.h"
#include "support/tiny_job.h"
#include "world/launch_plan.h"

namespace doppio::test {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;

const std::string kSameTrain = "train --solver=solver.prototxt ";
const Shape kRecord = {3, 8, 8};

struct TwoHosts {
  TinyJob root;
  TinyJob other;

  // The job has an id, so both ranks must end with the same status. `environment` is the other's.
  ProcessResult Run(const std::string& at_root, const std::string& at_other,
                    const std::string& environment = "") const {
    const std::string job = fmt::format(
        "DOPPIO_JOB_ID=1 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT={} RANK=", FreePort());
    auto running = std::async(std::launch::async, [&] {
      return other.Caffe(at_other, {.environment = job + "1 " + environment});
    });
    const ProcessResult first = root.Caffe(at_root, {.environment = job + "0"});
    const ProcessResult second = running.get();
    EXPECT_EQ(first.status, second.status);
    return {first.status, first.output + second.output};
  }
};

// `pattern` has @ for "on rank 1 (HOST), but".
void ExpectRefusal(const ProcessResult& result, std::string pattern) {
  pattern.replace(pattern.find('@'), 1, R"(on rank 1 \(.*\), but)");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.output, ContainsRegex(pattern + " on rank 0"));
  EXPECT_EQ(CountOf(result.output, "error: "), 1) << result.output;
  EXPECT_EQ(CountOf(result.output, "Iteration"), 0);
}

TEST(SameJob, NeedsTheSameCommand) {
  const std::pair<std::string, const char*> kCases[] = {
      {"time --model=net.prototxt", "the command is time @ train"},
      {kSameTrain + "--bucket_bytes=64", "--bucket_bytes is 64 @ [0-9]+"},
      {kSameTrain + "--snapshot=state", "--snapshot is given @ absent"},
      {kSameTrain + "--set='iter_size: 2'", "--set: .* the solver's iter_size is 2 @ 1"},
  };
  const TwoHosts hosts;
  for (const auto& [command, pattern] : kCases)
    ExpectRefusal(hosts.Run(kSameTrain, command), pattern);
}

TEST(SameJob, NeedsTheSameFiles) {
  const struct {
    const char* file;
    const char* from;
    const char* to;
    const char* pattern;
  } kCases[] = {
      {"solver.prototxt", "0.02", "0.03", "solver.prototxt:2: .* base_lr is 0.03 @ 0.02"},
      {"net.prototxt", "batch_size: 3", "batch_size: 2",
       R"(net.prototxt:7: .* data_param.batch_size of layer "data" in the TEST net is 2 @ 3)"},
      {"net.prototxt", R"("ReLU")", R"("TanH")",
       R"(layer 5 of the TRAIN net is "relu" \(TanH\) @ "relu" \(ReLU\))"},
      {"net.prototxt", R"(top: "loss")", R"(top: "loss" loss_param { ignore_label: 0 })",
       "loss_param.ignore_label .* is 0 @ not set"},
      {"net.prototxt", "mean_value: 128", "mean_value: [128, 128, 127]",
       R"(transform_param.mean_value\[1\] .* is 128 @ not set)"},
      {"net.prototxt", "train_lmdb", "test_lmdb", R"(is "17 records .*" @ "19 records .*")"},
  };
  for (const auto& [file, from, to, pattern] : kCases) {
    const TwoHosts hosts;
    hosts.other.Edit(file, from, to);
    ExpectRefusal(hosts.Run(kSameTrain, kSameTrain), pattern);
  }
}

TEST(SameJob, WithoutAnIdOutlastsStrayNodes) {
  const TwoHosts hosts;
  const std::string job =
      fmt::format("WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT={} RANK=", FreePort());
  auto master = std::async(
      std::launch::async, [&] { return hosts.root.Caffe(kSameTrain, {.environment = job + "0"}); });
  const TinyJob stray;
  stray.Edit("net.prototxt", R"("ReLU")", R"("TanH")");
  const std::pair<std::string, const char*> kStrays[] = {
      {"doctor", "the command is doctor"},
      {kSameTrain + "--set='base_lr: 1'", "base_lr is 1"},
      {kSameTrain, "(TanH) on rank 1"},
  };
  for (const auto& [command, cause] : kStrays) {
    const auto [status, log] = stray.Caffe(command, {.environment = job + "1"});
    EXPECT_EQ(status, 1);
    EXPECT_THAT(log, HasSubstr(cause));
  }
  EXPECT_EQ(hosts.other.Caffe(kSameTrain, {.environment = job + "1"}).status, 0);
  const auto [status, log] = master.get();
  ASSERT_EQ(status, 0) << log;
  EXPECT_EQ(CountOf(log, "Turned a node away"), 3) << log;
  hosts.root.Train("alike", "", 2);
  EXPECT_EQ(hosts.root.Weights("solver_iter_6.caffemodel"),
            hosts.root.Weights("alike_iter_6.caffemodel"));
}

TEST(SameJob, SeesOnePixelInTheLastRecord) {
  const TwoHosts hosts;
  std::vector<StoreRecord> records = RandomRecords(19, kRecord, TinyJob::kClasses, /*seed=*/1);
  records.back().pixels.back() ^= 1;
  std::filesystem::remove_all(hosts.other.Path("train_lmdb"));
  WriteStore(hosts.other.Path("train_lmdb"), kRecord, records);
  for (const char* command : {"train --solver=solver.prototxt", "check --solver=solver.prototxt",
                              "time --model=net.prototxt"}) {
    ExpectRefusal(
        hosts.Run(command, command),
        R"(net.prototxt:4: .* data_param.source .* is "19 records .*" @ "19 records .*")");
  }
}

TEST(SameJob, ComparesMeanFilesByTheirContent) {
  const TwoHosts hosts;
  const auto use_mean = [](const TinyJob& job, const char* name, float value) {
    WriteBlobFile(job.Path(name), {.shape = kRecord, .data = std::vector(kRecord.Count(), value)});
  };
  hosts.root.Edit("net.prototxt", "mean_value: 128", R"(mean_file: "mean")");
  hosts.other.Edit("net.prototxt", "mean_value: 128", R"(mean_file: "copy")");
  use_mean(hosts.root, "mean", 128);
  use_mean(hosts.other, "copy", 128);
  EXPECT_EQ(hosts.Run(kSameTrain, kSameTrain).status, 0);
  use_mean(hosts.other, "copy", 127);
  ExpectRefusal(hosts.Run(kSameTrain, kSameTrain), R"(mean_file .* is "a file .*" @ "a file .*")");
}

TEST(SameJob, ComparesListedImagesByTheirContent) {
  const std::pair<const char*, const char*> kLayers[] = {
      {R"(type: "ImageData" image_data_param { source: "list" batch_size: 1 })", "{} 1\n"},
      {R"(type: "WindowData" transform_param { crop_size: 4 }
          window_data_param { source: "list" batch_size: 1 fg_fraction: 1 })",
       "# 0\n{}\n3\n8\n8\n1\n1 1 0 0 5 5\n"},
  };
  const std::string time = "time --model=net.prototxt --iterations=1";
  for (const auto& [layer, list] : kLayers) {
    const TwoHosts hosts;
    for (const TinyJob* job : {&hosts.root, &hosts.other}) {
      job->Write("net.prototxt",
                 fmt::format(R"(layer {{ name: "in" top: "x" top: "y" {} }})", layer));
      const std::string image = job->Write("image.png", ImageFile(RandomImage(8, 8, 3, 1)));
      job->Write("list", fmt::format(fmt::runtime(list), image));
    }
    const ProcessResult alike = hosts.Run(time, time);
    EXPECT_EQ(alike.status, 0) << alike.output;
    hosts.other.Write("image.png", ImageFile(RandomImage(8, 8, 3, 2)));
    ExpectRefusal(hosts.Run(time, time), R"(source of layer "in" .* @ "1 records .*")");
  }
}

TEST(SameJob, NeedsTheSameVersion) {
  const TwoHosts hosts;
  std::filesystem::copy(DOPPIO_LIBRARY, hosts.other.Path("library.so"));
  std::string newer(Version());
  newer[0] = '9';
  hosts.other.Edit("library.so", Version(), newer);
  const std::string environment =
      "ASAN_OPTIONS=verify_asan_link_order=0 LD_PRELOAD=" + hosts.other.Path("library.so");
  const auto [status, log] = hosts.Run(kSameTrain, kSameTrain, environment);
  EXPECT_EQ(status, 1);
  EXPECT_THAT(log, HasSubstr(fmt::format("rank 1 runs version {}, but rank 0 runs version {}",
                                         newer, Version())));
}

TEST(SameJob, MayBeWrittenDifferently) {
  const TwoHosts hosts;
  const TinyJob& other = hosts.other;
  std::filesystem::rename(other.Path("train_lmdb"), other.Path("copy"));
  other.Edit("net.prototxt", R"(source: "train_lmdb" backend: LMDB)",
             R"(source: "copy" prefetch: 2)");
  other.Edit("net.prototxt", "kernel_size: 3", "kernel_size: 3 group: 1  # A comment.\n");
  std::filesystem::rename(other.Path("net.prototxt"), other.Path("moved.prototxt"));
  other.Edit("solver.prototxt", R"(net: "net.prototxt")",
             R"(snapshot_prefix: "elsewhere" iter_size: 1 gamma: 0 net: "moved.prototxt")");
  other.Edit("solver.prototxt", "0.02", "0.5");
  const auto [status, log] =
      hosts.Run(kSameTrain, kSameTrain + "--set='base_lr: 2e-2' --reduce=auto");
  ASSERT_EQ(status, 0) << log;
  hosts.root.Train("alike", "", 2);
  EXPECT_EQ(hosts.root.Weights("solver_iter_6.caffemodel"),
            hosts.root.Weights("alike_iter_6.caffemodel"));
}

}  // namespace
}  // namespace doppio::test
