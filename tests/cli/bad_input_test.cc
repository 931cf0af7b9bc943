// Whatever a user gets wrong ends in status 1 and one message that says where, why and what to do.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>

#include "caffe.pb.h"
#include "data/stores/datum.h"
#include "format/io/stored_blob.h"
#include "support/store_builder.h"
#include "support/tiny_job.h"

namespace doppio::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

struct Refusal {
  const char* why;
  std::string arguments;
  std::vector<const char*> parts;            // Of the message.
  std::pair<const char*, const char*> edit;  // Text of the net, and what replaces it.
  bool also_on_ranks = false;
};

const std::string kTrain = "train --solver=solver.prototxt ";
const std::string kTest = "test --model=net.prototxt ";

void ExpectRefusal(const ProcessResult& result, const std::vector<const char*>& parts) {
  SCOPED_TRACE(result.output);
  EXPECT_EQ(result.status, 1);
  EXPECT_EQ(CountOf(result.output, "error: "), 1);
  EXPECT_EQ(CountOf(result.output, "\n  fix: "), 1);
  EXPECT_THAT(result.output, Not(HasSubstr("stack trace")));
  EXPECT_THAT(result.output, Not(HasSubstr("Optimization Done")));
  const std::vector<std::string> errors = Messages(result.output, 'E');
  ASSERT_EQ(errors.size(), 1);
  const std::string message = result.output.substr(result.output.find(errors[0]));
  for (const char* part : parts) EXPECT_THAT(message, HasSubstr(part));
}

void ExpectRefusals(const TinyJob& job, const std::vector<Refusal>& refusals) {
  const std::string net = job.Read("net.prototxt");
  for (const auto& [why, arguments, parts, edit, also_on_ranks] : refusals) {
    SCOPED_TRACE(why);
    job.Write("net.prototxt", net);
    if (edit.first != nullptr) job.Edit("net.prototxt", edit.first, edit.second);
    ExpectRefusal(job.Caffe(arguments), parts);
    if (also_on_ranks) ExpectRefusal(job.Caffe(arguments, {.ranks = 3}), parts);
    EXPECT_FALSE(job.Has("solver_iter_6.caffemodel"));
  }
}

TEST(BadInput, OnTheCommandLine) {
  const std::vector<Refusal> refusals = {
      {"no verb", "", {"no command", "use train, test, time or device_query"}},
      {"an unknown verb", "trian", {R"(no command "trian")"}},
      {"a misspelt flag", "train --sovler=x", {"--sovler: ", R"(mean "--solver")"}, {}, true},
      {"a flag without its value", "train --solver", {"--solver: ", "no value"}},
      {"a needed flag", "train", {"--solver: ", "needed"}},
      {"scoring random weights", kTest, {"--weights: ", "needed"}},
      {"another verb's flag", kTrain + "--iterations=9", {"--iterations: ", "does not take"}},
      {"a word for a number", kTrain + "--level=high", {"--level: ", "whole number"}},
      {"no threads", kTrain + "--threads=0", {"--threads"}},
      {"an unknown reducer", kTrain + "--reduce=tree", {"--reduce: ", "allreduce"}},
      {"forgotten quotes", kTrain + "--set=max_iter: 3", {R"("3" belongs to no flag)", "quotes"}},
      {"a value would be lost", kTrain + "--set=display:2 --set=snapshot:2", {"more than once"}},
      {"an effect that Caffe lacks",
       kTrain + "--sigint_effect=x",
       {"--sigint_effect: ", "or none"}},
      {"flags that no check would see", kTrain + "--flagfile=x", {"--flagfile: ", "not supported"}},
      {"a log that cannot be kept", kTrain + "--log_dir=net.prototxt", {"--log_dir: ", "cannot"}},
      {"two starts", kTrain + "--snapshot=a --weights=b", {"--snapshot: ", "--weights"}},
  };
  ExpectRefusals(TinyJob(), refusals);
}

TEST(BadInput, InTheSolver) {
  const TinyJob job;
  job.Write("step.prototxt",
            "net: 'net.prototxt'\nbase_lr: 1 gamma: 0.1\nlr_policy: 'step'\nmax_iter: 1\n");
  job.Write("comma.prototxt", "net: 'net.prototxt'\nbase_lr: 0,01\nlr_policy: 'fixed'\n");
  job.Write("wide.prototxt", std::string("\xFF\xFEn\0e\0t\0:\0", 10));
  const auto set = [](const char* fields) { return fmt::format("{}--set='{}'", kTrain, fields); };
  const std::vector<Refusal> refusals = {
      {"no such file", "train --solver=absent", {R"(cannot read "absent")"}, {}, true},
      {"a net for a solver", "train --solver=net.prototxt", {"net.prototxt", "a net prototxt"}},
      {"no such net", set(R"(net: "absent")"), {"--set", R"(cannot read "absent")"}},
      {"a misspelt field", set("max_itre: 1"), {"--set", R"(mean "max_iter")"}},
      {"an empty file", "train --solver=/dev/null", {"/dev/null: ", "empty"}},
      {"a decimal comma", "train --solver=comma.prototxt", {"comma.prototxt:2:", "0,01", "0.01"}},
      {"the same in a flag", set("base_lr: 0,01"), {"--set", "0,01"}},
      {"Notepad's Unicode", "train --solver=wide.prototxt", {"wide.prototxt: ", "UTF-16"}},
      {"a stray sign", set("base_lr: -0.01"), {"base_lr is negative"}},
      {"a policy that divides by 0",
       set(R"(lr_policy: "inv" gamma: -1 power: 1)"),
       {"the rate inf at iteration 1"}},
      {"no stepsize", "train --solver=step.prototxt", {"step.prototxt:3: ", "stepsize"}},
      {"a stepsize of 0", set(R"(lr_policy: "step" gamma: 0.1 stepsize: 0)"), {"stepsize"}},
      {"a misspelt solver", set(R"(type: "adam")"), {R"(mean "Adam")"}},
      {"momentum where it has no place", set(R"(type: "AdaGrad")"), {":4: ", "momentum"}},
      {"tests that never run", set("test_interval: 0"), {"test_interval is 0"}},
      {"a negative count of snapshots", set("snapshot_keep: -1"), {"snapshot_keep is -1"}},
      {"a negative time", set("snapshot_minutes: -0.5"), {"snapshot_minutes is -0.5"}},
      {"a field that we cannot honour", set("debug_info: true"), {"debug_info is not supported"}},
      {"a snapshot folder that cannot be made, which only rank 0 tries",
       set(R"(snapshot_prefix: "net.prototxt/run")"),
       {"cannot write", "net.prototxt/run"},
       {},
       true},
      {"a rate that is far too high",
       set("base_lr: 1e9 display: 0"),
       {"diverged at iteration", "the loss is", "lower base_lr"},
       {},
       true},
  };
  ExpectRefusals(job, refusals);
}

TEST(BadInput, InTheNet) {
  const TinyJob job;
  job.Write("deploy.prototxt", R"(
    layer { name: "in" type: "Input" top: "x" input_param { shape { dim: 2 dim: 3 } } }
    layer { name: "prob" type: "Softmax" bottom: "x" top: "prob" })");
  const std::vector<Refusal> refusals = {
      {"a missing quote",
       kTrain,
       {"net.prototxt:13:", "quote"},
       {R"(top: "conv" }
layer { name: "fc1")",
        R"(top: "conv }
layer { name: "fc1")"},
       true},
      {"quotes from a web page",
       kTrain,
       {"net.prototxt:13:", "curly quote"},
       {R"("ReLU")", "“ReLU”"}},
      {"an old block among new ones",
       kTrain,
       {"net.prototxt:13: ", "mixes", R"(type: "ReLU")"},
       {R"(layer { name: "relu")", R"(layers { type: RELU } layer { name: "relu")"}},
      {"an old type in a new block",
       kTrain,
       {"net.prototxt:14: ", R"("InnerProduct")"},
       {R"("InnerProduct")", R"("INNER_PRODUCT")"}},
      {"a Windows path",
       kTrain,
       {"net.prototxt:4:", R"("data\train_lmdb")", "data/train_lmdb"},
       {"train_lmdb", R"(data\train_lmdb)"}},
      {"an unknown layer",
       kTrain,
       {"net.prototxt:13: ", R"(layer "relu")", R"(mean "ReLU")"},
       {"ReLU", "Relu"}},
      {"an unknown field",
       kTrain,
       {"net.prototxt:9:", R"(layer "conv")", R"(mean "kernel_size")"},
       {"kernel_size", "kernal_size"}},
      {"an unknown bottom",
       kTrain,
       {"net.prototxt:21: ", R"(layer "score")", R"("fc4")"},
       {R"(bottom: "fc3")", R"(bottom: "fc4")"}},
      {"shapes that do not fit",
       kTrain,
       {"net.prototxt:23: ", R"(layer "loss")", "4x7", "4x4"},
       {R"(bottom: "label")", R"(bottom: "fc1")"},
       true},
      {"a net for deployment",
       kTrain + R"(--set='net: "deploy.prototxt"')",
       {"deploy.prototxt: ", "no loss layer"}},
  };
  ExpectRefusals(job, refusals);
}

TEST(BadInput, InTheData) {
  const TinyJob job;
  job.Edit("net.prototxt", " shuffle: true", "");
  WriteBlobFile(job.Path("large.binaryproto"), {{1, 3, 9, 9}, std::vector<float>(243)});
  // Record 9 is in the third batch, so that of three ranks only the last meets it at first.
  std::vector<StoreRecord> records = RandomRecords(240, {3, 8, 8}, TinyJob::kClasses, 1);
  records[9].label = TinyJob::kClasses;
  WriteStore(job.Path("high_lmdb"), {3, 8, 8}, records);
  std::vector<std::string> values(240, SerializeDatum({3, 8, 8}, records[0].pixels, 0));
  values[9] = SerializeDatum({3, 4, 16}, records[0].pixels, 0);
  WriteRawStore(job.Path("mixed_lmdb"), values);
  std::filesystem::create_directory(job.Path("half_lmdb"));
  const std::string whole = job.Read("high_lmdb/data.mdb");
  job.Write("half_lmdb/data.mdb", whole.substr(0, whole.size() / 2));
  const std::string absent_path = job.Path("absent_lmdb");
  const std::string half_path = job.Path("half_lmdb");
  const std::vector<Refusal> refusals = {
      {"no such store",
       kTrain,
       {"net.prototxt:4: ", R"(layer "data")", absent_path.c_str()},
       {"train_lmdb", "absent_lmdb"},
       true},
      {"a store that was only partly copied",
       kTrain,
       {"net.prototxt:4: ", R"(layer "data")", half_path.c_str(), "cut short"},
       {"train_lmdb", "half_lmdb"}},
      {"no such mean",
       kTrain,
       {"net.prototxt:3: ", R"(layer "data")", R"(cannot read "absent")"},
       {"mean_value: 128", R"(mean_file: "absent")"}},
      {"a mean of another size",
       kTrain,
       {"net.prototxt:3: ", "large.binaryproto", "3x9x9", "3x8x8"},
       {"mean_value: 128", R"(mean_file: "large.binaryproto")"}},
      {"a record of another size",
       kTrain,
       {"net.prototxt:4: ", "00000009", "3x4x16", "crop_size 6", "--resize_height"},
       {"train_lmdb", "mixed_lmdb"},
       true},
      {"a label one too high",
       kTrain,
       {"net.prototxt:23: ", R"(layer "loss")", "label 4 is outside the range 0 to 3"},
       {"train_lmdb", "high_lmdb"}},
  };
  ExpectRefusals(job, refusals);

  // Beyond the records that are surveyed before the first step, and again in the last rank's batch.
  records = RandomRecords(600, {3, 8, 8}, TinyJob::kClasses, 1);
  records[24 * 12 + 9].label = TinyJob::kClasses;
  WriteStore(job.Path("late_lmdb"), {3, 8, 8}, records);
  job.Edit("net.prototxt", "high_lmdb", "late_lmdb");
  ExpectRefusal(job.Caffe(kTrain + "--set='max_iter: 30'", {.ranks = 3}),
                {"rank 2 on ", "net.prototxt:23: ", "label 4"});
}

TEST(BadInput, ALabelThatOnlyAccuracyReads) {
  const TinyJob job;
  std::vector<StoreRecord> records = RandomRecords(15, {3, 8, 8}, TinyJob::kClasses, 1);
  records[14].label = -1;
  WriteStore(job.Path("low_lmdb"), {3, 8, 8}, records);
  job.Edit("net.prototxt", "test_lmdb", "low_lmdb");
  job.Edit("net.prototxt", R"(top: "loss")", R"(top: "loss" include { phase: TRAIN })");
  ExpectRefusal(job.Caffe(kTrain, {.ranks = 3}),
                {"net.prototxt:24: ", R"(layer "accuracy")", "label -1", "ignore_label"});
}

TEST(BadInput, InWeightsAndStates) {
  const TinyJob job;
  job.Train("old", "snapshot: 3");
  std::filesystem::remove(job.Path("old_iter_6.caffemodel"));
  job.Write("cut", job.Read("old_iter_3.caffemodel").substr(0, 777));
  job.Write("empty", "");
  job.Write("page", "<html>404</html>");
  job.Write("other.prototxt", R"(
    layer { name: "p" type: "Parameter" top: "p" parameter_param { shape { dim: 2 } } })");
  const std::string weights = "--weights=old_iter_3.caffemodel";
  const std::vector<Refusal> refusals = {
      {"no such weights, which only rank 0 reads",
       kTrain + "--weights=absent",
       {R"(cannot read "absent")"},
       {},
       true},
      {"a download that broke off", kTrain + "--weights=cut", {"cut: ", "777 bytes"}},
      {"the same when scoring", kTest + "--weights=cut", {"cut: ", "777 bytes"}},
      {"an empty file, which parses", kTest + "--weights=empty", {"empty: ", "0 bytes"}},
      {"a saved error page", kTrain + "--weights=page", {"page: ", "web page", "16 bytes"}},
      {"no layer's name matches",
       "test --model=other.prototxt " + weights,
       {"old_iter_3.caffemodel: ", "none of its layers"}},
      {"more classes under the old name",
       kTrain + weights,
       {"old_iter_3.caffemodel: ", R"(layer "score")", "4x7", "5x7", "rename"},
       {"num_output: 4", "num_output: 5"},
       true},
      {"weights for a net", "time --model=old_iter_3.caffemodel", {"a .caffemodel", "--weights"}},
      {"weights for a state",
       kTrain + "--snapshot=old_iter_3.caffemodel",
       {"old_iter_3.caffemodel: ", "--weights"},
       {},
       true},
      {"a state without its weights",
       kTrain + "--snapshot=old_iter_6.solverstate",
       {"old_iter_6.solverstate: ", "old_iter_6.caffemodel", "missing"}},
      {"a state of another solver",
       kTrain + R"(--snapshot=old_iter_3.solverstate --set='type: "Adam"')",
       {"--set: ", "old_iter_3.solverstate", "the solver type SGD"}},
  };
  ExpectRefusals(job, refusals);
}

TEST(FineTuning, SaysWhichLayersAreCopiedFreshOrUnused) {
  const TinyJob job;
  job.Train("old");
  caffe::NetParameter model;
  ASSERT_TRUE(model.ParseFromString(job.Read("old_iter_6.caffemodel")));
  while (model.layer().rbegin()->name() != "score") model.mutable_layer()->RemoveLast();
  model.mutable_layer()->RemoveLast();
  job.Write("cut", model.SerializeAsString());
  job.Edit("net.prototxt", R"(name: "fc1")", R"(name: "fc1_new")");
  const std::string log = job.Train("new", "", 1, "--weights=cut");
  EXPECT_THAT(log, testing::ContainsRegex("copied +[0-9]+  conv, "));
  EXPECT_THAT(log, HasSubstr("fresh      2  fc1_new, score\n"));
  EXPECT_THAT(log, HasSubstr("unused     1  fc1\n"));
  EXPECT_THAT(Messages(log, 'W'), testing::ElementsAre(HasSubstr("fillers: fc1_new, score")));
}

TEST(FineTuning, ScoresTheSameWithAForksMergedBatchNorm) {
  const TinyJob job;
  job.Train("old");
  caffe::NetParameter model;
  ASSERT_TRUE(model.ParseFromString(job.Read("old_iter_6.caffemodel")));
  auto& layers = *model.mutable_layer();
  const auto scale = std::ranges::find(layers, "Scale", &caffe::LayerParameter::type);
  ASSERT_NE(scale, layers.end());
  scale[-1].mutable_blobs()->MergeFrom(scale->blobs());
  layers.erase(scale);
  job.Write("merged", model.SerializeAsString());
  const auto losses = [&](const std::string& weights) {
    return NumbersAfter(job.Caffe(kTest + "--iterations=2 --weights=" + weights).output, "loss = ");
  };
  EXPECT_THAT(losses("merged"), testing::AllOf(Not(testing::IsEmpty()),
                                               testing::Eq(losses("old_iter_6.caffemodel"))));
}

TEST(BadInput, InTheEnvironment) {
  const TinyJob job;
  ExpectRefusal(job.Caffe(kTrain, {.environment = "PMI_SIZE=4 PMI_RANK=1"}),
                {"4 processes", "PMI_SIZE=4", "a world of 1"});
  ExpectRefusal(job.Caffe(kTrain, {.environment = "DOPPIO_ISA=mmx"}), {"DOPPIO_ISA: ", "baseline"});
  EXPECT_FALSE(job.Has("solver_iter_6.caffemodel"));
}

}  // namespace
}  // namespace doppio::test
