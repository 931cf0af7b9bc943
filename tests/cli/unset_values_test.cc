// Values that nothing loads, trains or feeds.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <string>

#include "support/net_text.h"
#include "support/tiny_job.h"

namespace doppio::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

const std::string kOldWeights = " --weights=old_iter_6.caffemodel";
const std::string kScoreOld = "test --model=net.prototxt --iterations=2" + kOldWeights;

void ExpectRefused(const ProcessResult& result, const std::string& cause) {
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.output,
              AllOf(HasSubstr(cause), Not(HasSubstr("Solving")), Not(HasSubstr("Batch 0"))));
}

void ExpectNoTraining(const TinyJob& job, const std::string& cause, const std::string& flags = "") {
  for (const char* verb : {"train", "check"}) {
    SCOPED_TRACE(verb);
    ExpectRefused(job.Caffe(fmt::format("{} --solver=solver.prototxt {}", verb, flags)), cause);
  }
}

ProcessResult Extract(const TinyJob& job, const std::string& blob) {
  return RunShell(job.path(),
                  fmt::format("{0} old_iter_6.caffemodel net.prototxt {1} {1}.npy 1 npy",
                              Tool("extract_features"), blob));
}

void Append(const TinyJob& job, const std::string& layers) {
  job.Write("net.prototxt", job.Read("net.prototxt") + layers);
}

TEST(MissingWeights, AreRefusedWhereAResultNeedsThem) {
  const TinyJob job;
  job.Train("old");
  job.Edit("net.prototxt", R"(name: "score")", R"(name: "head")");
  const std::string cause = "no weights for these layers: head\n";
  ExpectRefused(job.Caffe(kScoreOld), cause);
  ExpectRefused(job.Caffe(kScoreOld, {.ranks = 2}), cause);
  ExpectRefused(Extract(job, "score"), cause);
  ExpectRefused(job.Caffe("export --model=net.prototxt --output=a.onnx" + kOldWeights), cause);
  EXPECT_EQ(Extract(job, "fc3").status, 0);
}

TEST(MissingWeights, MayBeFixedByTheNet) {
  const TinyJob job;
  job.Train("old");
  const std::string net = job.Read("net.prototxt");
  const std::string three = "scale_param { num_axes: 0 filler { value: 3 } }";
  for (const std::string& fields : {"param { lr_mult: 0 } " + three,
                                    std::string("scale_param { num_axes: 0 } blobs { data: 3 }")}) {
    job.Write("net.prototxt", net + Layer("Scale", "loss", "thrice", fields));
    const std::string log = job.Caffe(kScoreOld).output;
    EXPECT_NEAR(NumbersAfter(log, "] thrice = ").at(0), 3 * NumbersAfter(log, "Loss: ").at(0),
                1e-4);
  }
  for (const std::string& fields :
       {three, std::string("param { lr_mult: 0 } scale_param { num_axes: 0 }")}) {
    job.Write("net.prototxt", net + Layer("Scale", "loss", "thrice", fields));
    ExpectRefused(job.Caffe(kScoreOld), "no weights for these layers: thrice");
  }
}

TEST(TestOnlyLayers, AreRefusedUnderAStaleName) {
  const TinyJob job;
  job.Train("old");
  job.Write("test.prototxt", job.Read("net.prototxt"));
  job.Edit("net.prototxt", R"(name: "score")", R"(name: "head")");
  job.Edit("solver.prototxt", R"(net: "net.prototxt")",
           R"(train_net: "net.prototxt" test_net: "test.prototxt")");
  ExpectNoTraining(job, "weights that nothing loads or trains\n  fix: name it \"head\"");
  ExpectNoTraining(job, "the weights that it starts from\n  fix: name it \"head\"", kOldWeights);
  job.Edit("test.prototxt", R"(name: "score")", R"(name: "score" param { lr_mult: 0 })");
  job.Train("frozen", "", 1, kOldWeights);
}

TEST(TestOnlyLayers, KeepTheirLoadedWeightsInAResumedRun) {
  const TinyJob job;
  const std::string net = job.Read("net.prototxt");
  const auto judge = [](const std::string& rule) {
    return Layer("InnerProduct", "fc1", "judge",
                 rule + "inner_product_param { num_output: 1 weight_filler { type: 'xavier' } }") +
           Layer("Reduction", "judge", "verdict", rule + "loss_weight: 0.1");
  };
  Append(job, judge(""));
  job.Train("old");
  job.Write("net.prototxt", net + judge("include { phase: TEST } "));
  ExpectNoTraining(job, R"(layer "judge" (InnerProduct): the train net has no layer of this name)");
  const std::string fields = "snapshot: 3 weights: \"old_iter_6.caffemodel\"";
  const std::string whole = job.Train("whole", fields);
  const std::string resumed =
      job.Train("resumed", fields, 1, "--snapshot=whole_iter_3.solverstate");
  EXPECT_EQ(NumbersAfter(resumed, "verdict = ").back(), NumbersAfter(whole, "verdict = ").back());
}

TEST(FrozenLayers, NeedValues) {
  const TinyJob job;
  job.Train("old");
  job.Train("old", "max_iter: 0 test_interval: 0 test_iter: [] display: 0");
  ExpectRefused(job.Caffe("test --model=net.prototxt --weights=old_iter_0.caffemodel"),
                "statistics of zero for these BatchNorm layers: norm");
  job.Edit("net.prototxt", "moving_average_fraction: 0.8", "use_global_stats: true");
  job.Edit("net.prototxt", R"(name: "conv")", R"(name: "conv" param { lr_mult: 0 })");
  job.Edit("net.prototxt", R"(weight_filler { type: "xavier" })", "");
  ExpectNoTraining(job, "which are zero and which nothing updates: norm");
  ExpectNoTraining(job, "weights of zero that nothing loads: conv");
  ExpectNoTraining(job, "nothing updates: norm", "--weights=old_iter_0.caffemodel");
  job.Train("tuned", "", 1, kOldWeights);
}

TEST(RenamedLayers, AreRefusedWhenFrozenOrResumed) {
  const TinyJob job;
  job.Train("old");
  job.Edit("net.prototxt", R"(name: "conv")", R"(name: "stem")");
  ExpectNoTraining(job, "the snapshot has no weights for these layers: stem",
                   "--snapshot=old_iter_6.solverstate");
  job.Train("tuned", "", 1, kOldWeights);
  job.Edit("net.prototxt", R"(name: "stem")", R"(name: "stem" param { lr_mult: 0 })");
  ExpectNoTraining(job, "lr_mult: 0 and a random filler: stem", kOldWeights);
  job.Train("random_features");
}

TEST(UnfedInputs, AreRefusedWhereAResultNeedsThem) {
  const TinyJob job;
  job.Train("old");
  Append(job, Input("extra", {3, 4}));
  job.Train("idle");
  Append(job, Layer("Eltwise", "score extra", "sum", "include { phase: TEST }"));
  const std::string cause = "the TEST net would compute with zeros for extra";
  ExpectNoTraining(job, cause);
  ExpectRefused(job.Caffe(kScoreOld), cause);
  ExpectRefused(Extract(job, "sum"), cause);
  EXPECT_EQ(Extract(job, "score").status, 0);

  job.Write("net.prototxt", Input("x", {2, 3}) + Input("y", {2, 1}) + Dense("x", "guess", 1) +
                                Layer("EuclideanLoss", "guess y", "loss"));
  ExpectNoTraining(job, "the TRAIN net would compute with zeros for x");
  job.Write("net.prototxt",
            Layer("MemoryData", "", "x y",
                  "memory_data_param { batch_size: 1 channels: 1 height: 1 width: 1 }") +
                Dense("x", "guess", 1) + Layer("EuclideanLoss", "guess y", "loss"));
  ExpectNoTraining(job, "only a program can give it its records");
}

TEST(UnfedInputs, MayBeAZeroOperandInANetWithoutData) {
  const TinyJob job;
  job.Write(
      "net.prototxt",
      Input("zero", {2}) +
          Layer("Parameter", "", "x",
                "parameter_param { shape { dim: 2 } } blobs { data: [-1, 5] }") +
          Layer("Eltwise", "zero x", "loss", "eltwise_param { operation: MAX } loss_weight: 1"));
  EXPECT_EQ(NumbersAfter(job.Train("run"), "), loss = ").at(0), 5);
}

}  // namespace
}  // namespace doppio::test
