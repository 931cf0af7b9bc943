// Muon as a solver type, and the update_rule of a blob.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "format/weights/weights.h"
#include "support/tiny_job.h"

namespace doppio::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

// Its loss is a sum over layers "a" and "b", so that each learns without regard to the other.
class TwoHeadsJob : public TinyJob {
 public:
  void SetParams(const std::string& of_a, const std::string& of_b = "") const {
    std::string net = R"(layer { name: "data" type: "Data" top: "data" top: "label"
      transform_param { scale: 0.001 } data_param { source: "train_lmdb" batch_size: 4 } })";
    for (const auto& [name, params] : {std::pair("a", of_a), std::pair("b", of_b)}) {
      net += fmt::format(R"(
        layer {{ name: "{0}" type: "InnerProduct" bottom: "data" top: "{0}" {1}
          inner_product_param {{ num_output: 4 weight_filler {{ type: "xavier" }} }} }}
        layer {{ name: "loss_{0}" type: "SoftmaxWithLoss" bottom: "{0}" bottom: "label" top: "loss_{0}" }})",
                         name, params);
    }
    Write("net.prototxt", net);
  }

  std::vector<float> BlobOf(const std::string& file, const std::string& layer,
                            int index = 0) const {
    const std::vector<LayerWeights> layers = ReadWeights(Path(file + ".caffemodel"));
    return std::ranges::find(layers, layer, &LayerWeights::name)->blobs.at(index)->data;
  }
};

std::string ForBothBlobs(const std::string& rule) {
  return fmt::format("param {{ update_rule {{ {0} }} }} param {{ update_rule {{ {0} }} }}", rule);
}

TEST(BlobRules, TrainABlobAsASolverWithTheirFieldsWould) {
  const struct {
    const char* rule;
    const char* solver = "";
    const char* only_alone = "";
  } kCases[] = {
      {"momentum: 0.5"},
      {R"(type: "AdamW" momentum2: 0.9)", "delta: 0.001"},
      {R"(type: "RMSProp" rms_decay: 0.8)", "", "momentum: 0"},
      {R"(type: "SGD")", R"(local_lr_auto: true warmup_iter: 3)"},
      {"muon_param { steps: 2 }", R"(type: "Muon")"},
  };
  const TwoHeadsJob job;
  for (const auto& [rule, solver, only_alone] : kCases) {
    job.SetParams(ForBothBlobs(rule));
    job.Train("mixed", solver);
    job.SetParams("");
    job.Train("plain", solver);
    job.Train("alone", fmt::format("{} {} {}", solver, rule, only_alone));
    for (const int blob : {0, 1}) {
      EXPECT_EQ(job.BlobOf("mixed_iter_6", "a", blob), job.BlobOf("alone_iter_6", "a", blob))
          << rule;
      EXPECT_EQ(job.BlobOf("mixed_iter_6", "b", blob), job.BlobOf("plain_iter_6", "b", blob))
          << rule;
    }
  }
}

TEST(BlobRules, RunThroughThePolicyInTheirOwnTimeAndThenStop) {
  const TwoHeadsJob job;
  for (const char* type :
       {R"("SGD")", R"("Nesterov")", R"("Muon" muon_param { normalize_weights: true })"}) {
    const std::string fields = fmt::format(R"(lr_policy: "poly" power: 1 type: {})", type);
    job.SetParams(ForBothBlobs("max_iter: 3"), ForBothBlobs("max_epochs: 0.5"));
    job.Train("long", fields);
    job.SetParams("");
    job.Train("short", fields + " max_iter: 3");
    EXPECT_EQ(job.Weights("long_iter_6.caffemodel"), job.Weights("short_iter_3.caffemodel"))
        << type;
  }
}

TEST(BlobRules, OfMuonLeaveVectorsToAdamWAndFrozenMatricesAlone) {
  const TwoHeadsJob job;
  const std::string muon = R"(type: "Muon" muon_param { normalize_weights: true } delta: 0.001)";
  job.SetParams("param { lr_mult: 0 }");
  EXPECT_EQ(CountOf(job.Train("muon", muon), "delta has no effect"), 0);
  job.Train("adam", R"(type: "AdamW" delta: 0.001)");
  for (const int blob : {0, 1})
    EXPECT_EQ(job.BlobOf("muon_iter_6", "a", blob), job.BlobOf("adam_iter_6", "a", blob));
  EXPECT_NE(job.BlobOf("muon_iter_6", "b"), job.BlobOf("adam_iter_6", "b"));
}

TEST(BlobRules, ResumeOnOtherRanksButNotAsAnotherType) {
  const TinyJob job;
  job.Edit("net.prototxt", R"(name: "tied")",
           R"(name: "tied" update_rule { type: "Muon" max_iter: 5 })");
  const std::string flags = "--global_batch=12 --reproducible --resume";
  job.Train("whole", "", 1, flags);
  job.Train("run", "max_iter: 2", 2, flags);
  job.Train("run", "max_iter: 6", 3, flags);
  EXPECT_EQ(job.Weights("run_iter_6.caffemodel"), job.Weights("whole_iter_6.caffemodel"));

  job.Edit("net.prototxt", R"("Muon")", R"("Nesterov")");
  const auto [status, log] =
      job.Caffe("train --solver=solver.prototxt --snapshot=run_iter_2.solverstate");
  EXPECT_EQ(status, 1);
  EXPECT_THAT(log, HasSubstr(R"(blob 0 of layer "fc2" it holds the history of Muon)"));
}

TEST(BlobRules, AreRefusedAtTheirLines) {
  const struct {
    const char* params;
    const char* message;
    const char* of_b = "";
  } kCases[] = {
      {R"(param { update_rule { type: "Adamw" } })", R"(did you mean "AdamW")"},
      {R"(param { update_rule { type: "Adam" momentum2: 1 } })", "momentum2 is 1"},
      {R"(param { update_rule { momentum: nan } })", "momentum is not a finite number"},
      {R"(param { update_rule { type: "Muon" muon_param { steps: 0 } } })", "steps is 0"},
      {R"(param {} param { update_rule { type: "Muon" } })", "Muon needs a matrix"},
      {R"(param { update_rule { max_iter: -1 } })", "max_iter is -1"},
      {R"(param { update_rule { max_iter: 1 max_epochs: 1 } })", "the same length twice"},
      {R"(param { name: "w" update_rule { momentum: 0 } })", "has another update_rule",
       R"(param { name: "w" update_rule { momentum: 0.5 } })"},
  };
  const TwoHeadsJob job;
  for (const auto& [params, message, of_b] : kCases) {
    job.SetParams(params, of_b);
    for (const char* verb : {"train", "check"}) {
      const auto [status, log] = job.Caffe(fmt::format("{} --solver=solver.prototxt", verb));
      EXPECT_EQ(status, 1) << params;
      EXPECT_THAT(log, AllOf(HasSubstr("net.prototxt:3"), HasSubstr(message))) << verb;
    }
  }
}

TEST(BlobRules, AreFewEnough) {
  const TwoHeadsJob job;
  job.SetParams("");
  for (int rules = 1; rules <= 12; ++rules) {
    job.Write("net.prototxt", job.Read("net.prototxt") + fmt::format(R"(
      layer {{ name: "c{0}" type: "Bias" bottom: "a" top: "c{0}" param {{ update_rule {{ max_iter: {0} }} }} }})",
                                                                     rules));
    if (rules == 11) job.Train("run", "display: 0 test_iter: []");
  }
  EXPECT_THAT(job.Caffe("train --solver=solver.prototxt").output,
              HasSubstr("more than 11 different update rules"));
}

TEST(BlobRules, WarnOnlyOfFieldsThatNoBlobReads) {
  const TwoHeadsJob job;
  job.SetParams(R"(param { update_rule { type: "Adam" rms_decay: 0.5 } })",
                "param { lr_mult: 0 update_rule { momentum: 0 } }");
  for (const char* verb : {"train", "check"}) {
    const std::string log =
        job.Caffe(fmt::format("{} --solver=solver.prototxt --set='momentum2: 0.9'", verb)).output;
    EXPECT_THAT(log, HasSubstr("net.prototxt:3: rms_decay has no effect"));
    EXPECT_THAT(log, HasSubstr("net.prototxt:6: update_rule has no effect"));
    EXPECT_EQ(CountOf(log, "momentum2 has no effect"), 0) << log;
  }
}

}  // namespace
}  // namespace doppio::test
