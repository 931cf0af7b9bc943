#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cstring>
#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "caffe.pb.h"
#include "data/stores/store.h"
#include "format/weights/weights.h"
#include "support/net_text.h"
#include "support/snapshot_files.h"
#include "support/store_builder.h"
#include "support/tiny_job.h"

namespace doppio::test {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::StartsWith;

constexpr int kRecords = 7;

// Records of 2x1x2 in batches of 3, and "twice", which the weights make twice the data.
class FeatureJob : public TempDir {
 public:
  explicit FeatureJob(const std::string& more_layers = "") {
    WriteRandomStore(Path("db"), kRecords, {2, 1, 2}, 5, 1);
    Write("net.prototxt",
          Layer("Data", "", "data label", "data_param { source: 'db' batch_size: 3 }") +
              Layer("Scale", "data", "twice") + Layer("EuclideanLoss", "twice data", "loss") +
              more_layers);
    SaveLayers(Path("w"), {{"twice", {StoredBlob{{2}, {2, 2}}}}});
  }

  ProcessResult Extract(const std::string& arguments, const std::string& before = "") const {
    return RunShell(path(), fmt::format("{} OMP_NUM_THREADS=1 {} w net.prototxt {}", before,
                                        Tool("extract_features"), arguments));
  }

  static std::vector<float> Twice(int samples) {
    const std::vector<StoreRecord> records = RandomRecords(kRecords, {2, 1, 2}, 5, 1);
    std::vector<float> values;
    for (int i = 0; i < samples; ++i) {
      for (const float pixel : records[i % kRecords].pixels) values.push_back(2 * pixel);
    }
    return values;
  }

  // Checks the header as NumPy would, and returns the values.
  std::vector<float> Array(const char* file, const std::string& shape) const {
    const std::string bytes = Read(file);
    EXPECT_THAT(bytes, StartsWith(std::string("\x93NUMPY\1\0", 8)));
    const size_t start = 10 + static_cast<uint8_t>(bytes.at(8)) + 256 * bytes.at(9);
    EXPECT_EQ(start % 64, 0);
    std::string header = bytes.substr(10, start - 10);
    std::erase(header, ' ');
    EXPECT_EQ(header, "{'descr':'<f4','fortran_order':False,'shape':" + shape + "}\n");
    std::vector<float> values((bytes.size() - start) / sizeof(float));
    std::memcpy(values.data(), bytes.data() + start, values.size() * sizeof(float));
    return values;
  }
};

TEST(ExtractFeatures, WritesCaffesKeysAndDatums) {
  const FeatureJob job;
  for (const std::string type : {"lmdb", "leveldb"}) {
    const auto [status, log] = job.Extract(fmt::format("twice,loss {0},l_{0} 3 {0} CPU", type));
    ASSERT_EQ(status, 0) << log;
    EXPECT_THAT(Messages(log, 'E'), IsEmpty());
    EXPECT_EQ(BackendIn(job.Path(type)), ParseBackend(type, ""));
    EXPECT_EQ(OpenStore({job.Path("l_" + type)}, Access::kInOrder)->size(), 3);
    const auto store = OpenStore({job.Path(type)}, Access::kInOrder);
    std::vector<float> values;
    for (int i = 0; i < store->size(); ++i) {
      const auto [key, value] = store->At(i);
      EXPECT_EQ(key, "000000000" + std::to_string(i));
      caffe::Datum datum;
      ASSERT_TRUE(datum.ParseFromString(std::string(value)));
      EXPECT_EQ((Shape{datum.channels(), datum.height(), datum.width()}), (Shape{2, 1, 2}));
      values.insert(values.end(), datum.float_data().begin(), datum.float_data().end());
    }
    EXPECT_EQ(values, FeatureJob::Twice(9));
  }
}

TEST(ExtractFeatures, TakesEachRecordOnceIntoArrays) {
  // Each image has one box, with its label for a score.
  const FeatureJob job(
      Layer("Reshape", "label", "scores", "reshape_param { shape { dim: [0, 1] } }") +
      Layer("DummyData", "", "boxes", "dummy_data_param { shape { dim: [1, 2, 4] } }") +
      Layer("DetectionOutput", "data scores boxes", "found",
            "detection_output_param { num_classes: 1 background_label_id: -1 }"));
  const auto [status, log] = job.Extract("twice,label,found a/x.npy,y.npy,z.npy all npy");
  ASSERT_EQ(status, 0) << log;
  EXPECT_THAT(log, HasSubstr("Extracted features of 7 query images for feature blob found"));
  EXPECT_EQ(job.Array("a/x.npy", "(7,2,1,2,)"), FeatureJob::Twice(kRecords));
  std::vector<float> labels;
  std::vector<float> rows;
  for (const StoreRecord& record : RandomRecords(kRecords, {2, 1, 2}, 5, 1)) {
    const auto image = static_cast<float>(labels.size());
    labels.push_back(static_cast<float>(record.label));
    rows.insert(rows.end(), {image, 0, labels.back(), 0, 0, 0, 0});
  }
  EXPECT_EQ(job.Array("y.npy", "(7,)"), labels);
  EXPECT_EQ(job.Array("z.npy", "(7,7,)"), rows);
}

TEST(ExtractFeatures, LeavesNothingWhenItFails) {
  const struct {
    const char* arguments;
    const char* message;
    const char* before = "";
  } kCases[] = {
      {"twcie out 1 lmdb", "did you mean \"twice\"?"},
      {"twice,data out 1 lmdb", "2 blob name(s) and 1 output(s)"},
      {"twice,data out,./out 1 npy", "the output of two blobs"},
      {"twice out 0 lmdb", "\"0\" is not a number of batches"},
      {"twice out 1 csv", "use lmdb, leveldb or npy"},
      {"twice out 1 npy gpu", "use CPU or GPU"},
      {"twice out 1 npy --gpu=0", "unknown command line flag 'gpu'"},
      {"twice,loss out,more all npy", "blob \"loss\" is scalar"},
      {"twice,data out,db 1 lmdb", "exists"},
      {"label,twice out,more 50 npy", "cannot write \"more\": File too large", "ulimit -f 1;"},
  };
  const FeatureJob job;
  for (const auto& [arguments, message, before] : kCases) {
    const auto [status, log] = job.Extract(arguments, before);
    EXPECT_EQ(status, 1) << arguments;
    EXPECT_THAT(log, HasSubstr(message));
    std::set<std::string> files;
    for (const auto& file : std::filesystem::directory_iterator(job.path())) {
      files.insert(file.path().filename());
    }
    EXPECT_EQ(files, (std::set<std::string>{"db", "net.prototxt", "w"})) << arguments;
  }
}

}  // namespace
}  // namespace doppio::test
