#include <fmt/core.h>
#include <gmock/gmock.h>
#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>

#include <cmath>
#include <map>

#include "data/sources/prefetcher.h"
#include "observe/trace_file.h"
#include "support/tiny_job.h"

namespace doppio::test {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Key;
using testing::Not;
using testing::Pair;

// How often each "TRACK: NAME" occurs. Fails the test unless the text is JSON, and the events of
// each row nest, as viewers demand.
std::map<std::string, int> CountEvents(const std::string& text) {
  google::protobuf::ListValue events;
  EXPECT_TRUE(google::protobuf::util::JsonStringToMessage(text, &events).ok()) << text;
  std::map<double, std::string> tracks;
  std::map<double, std::vector<std::pair<int64_t, int64_t>>> spans;
  std::map<std::string, int> counts;
  for (const auto& event : events.values()) {
    const auto& fields = event.struct_value().fields();
    const auto number = [&](const char* key) { return fields.at(key).number_value(); };
    const std::string& name = fields.at("name").string_value();
    if (name == "thread_name") {
      tracks[number("tid")] = fields.at("args").struct_value().fields().at("name").string_value();
    } else if (fields.at("ph").string_value() == "X") {
      ++counts[tracks.at(number("tid")) + ": " + name];
      const int64_t begin = std::llround(number("ts") * 1000);
      const int64_t end = begin + std::llround(number("dur") * 1000);
      // An event is written when it ends.
      for (const auto& [other_begin, other_end] : spans[number("tid")]) {
        EXPECT_TRUE(other_end <= begin || (begin <= other_begin && other_end <= end)) << name;
      }
      spans[number("tid")].emplace_back(begin, end);
    } else {
      ++counts[name];
    }
  }
  return counts;
}

TEST(Trace, OfTrainingHasAllTracksInAFileForEachRank) {
  const TinyJob job;
  job.Train("traced", "", 2, "--trace=new/run.json --reduce=allreduce");
  for (const char* file : {"new/run.json", "new/run.rank1.json"}) {
    const auto counts = CountEvents(job.Read(file));
    EXPECT_THAT(counts, IsSupersetOf({Pair("compute: Iteration", 6), Pair("compute: Update", 6),
                                      Pair("compute: ConvolutionWeightGrad conv", 6),
                                      Pair("compute: Test", 3), Pair("compute: Snapshot", 1)}));
    EXPECT_THAT(counts, IsSupersetOf({Key("data: Read"), Key("data: Wait for data"),
                                      Key("communication: Sum bucket"),
                                      Key("communication: Wait for ranks")}));
  }
  job.Train("untraced", "", 2, "--reduce=allreduce");
  EXPECT_EQ(job.Weights("traced_iter_6.caffemodel"), job.Weights("untraced_iter_6.caffemodel"));
}

TEST(Trace, OfTimeEscapesNames) {
  const TinyJob job;
  job.Edit("net.prototxt", R"(name: "loss")", R"(name: "a\"b\\c\n")");
  job.Edit("net.prototxt", R"(name: "drop")", R"(name: "d\377")");
  EXPECT_EQ(job.Caffe("time --model=net.prototxt --iterations=2 --trace=t").status, 0);
  EXPECT_THAT(CountEvents(job.Read("t")), IsSupersetOf({Pair("compute: SoftmaxLoss a\"b\\c\n", 3),
                                                        Pair("compute: Dropout d\\xff", 6)}));
}

TEST(Trace, OfAFailedJobIsWhole) {
  const TinyJob job;
  const std::string train = "train --solver=solver.prototxt --set=base_lr:1e30 --trace=t";
  EXPECT_EQ(job.Caffe(train, {.ranks = 2}).status, 1);
  EXPECT_THAT(CountEvents(job.Read("t.rank1")), Contains(Key("communication: Sum bucket")));
}

TEST(Trace, TakesEventsFromSeveralThreads) {
  const TempDir dir;
  Team team({}, {});
  {
    const TraceFile trace(team, dir.Path("t"));
    Prefetcher prefetcher({.slots = 3, .parts = 8, .threads = 3}, [](int64_t, int64_t, int64_t) {
      return [] { std::this_thread::yield(); };
    });
    for (int i = 0; i < 5; ++i) prefetcher.Next();
  }
  EXPECT_THAT(CountEvents(dir.Read("t")), Contains(Pair("data: Decode", testing::Ge(40))));
}

TEST(Trace, IsRefusedBeforeTheFirstStepIfItCannotBeWritten) {
  const TinyJob job;
  for (const char* path : {"net.prototxt/t.json", "train_lmdb", ""}) {
    const ProcessResult result =
        job.Caffe(fmt::format("train --solver=solver.prototxt --trace={}", path));
    EXPECT_EQ(result.status, 1) << path;
    EXPECT_THAT(result.output, HasSubstr("--trace: error: "));
    EXPECT_THAT(result.output, Not(HasSubstr("Iteration")));
  }
}

TEST(Trace, EndsWithAMarkWhenItIsFull) {
  const TempDir dir;
  Team team({}, {});
  constexpr int64_t kMostBytes = 70'000;  // More than is written at once.
  {
    const TraceFile trace(team, dir.Path("t"), kMostBytes);
    const TraceSpan outer(Track::kCompute, "Ends after the cut");
    for (int i = 0; i < 1000; ++i) const TraceSpan span(Track::kData, "Read", "batch", i);
    EXPECT_EQ(CurrentTraceSink(), nullptr);
  }
  EXPECT_LE(dir.Read("t").size(), kMostBytes);
  EXPECT_THAT(CountEvents(dir.Read("t")),
              testing::ElementsAre(Pair("Cut here", 1), Pair("data: Read", testing::Gt(500)),
                                   Key("process_name")));
}

}  // namespace
}  // namespace doppio::test
