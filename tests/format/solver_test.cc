#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "format/prototxt/one_line_text.h"
#include "format/prototxt/solver_definition.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"

namespace doppio {
namespace {

using test::ErrorOf;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

// Works in a folder that holds the nets "a" and "b".
class SolverFile : public testing::Test {
 protected:
  SolverFile() {
    dir_.Write("a", "name: 'a' layer {}");
    dir_.Write("b", "name: 'b' layer {}");
    std::filesystem::current_path(dir_.path());
  }
  ~SolverFile() override { std::filesystem::current_path(previous_folder_); }

  SolverDefinition Read(const std::string& text, const std::string& overrides = "") const {
    dir_.Write("s", text);
    return ReadSolver("s", overrides);
  }

  // The names of the train net and the test nets, as "a: a b".
  static std::string NetsOf(const SolverDefinition& solver) {
    std::string names = TrainNetOf(solver, {}, std::nullopt).net.name() + ":";
    for (const NetDefinition& net : TestNetsOf(solver)) names += " " + net.net.name();
    return names;
  }

 private:
  test::TempDir dir_;
  std::filesystem::path previous_folder_ = std::filesystem::current_path();
};

TEST_F(SolverFile, FindsItsNets) {
  const struct {
    const char* why;
    const char* text;
    const char* overrides;
    const char* nets;
  } kCases[] = {
      {"no test_iter, no test", "net: 'a'", "", "a:"},
      {"one instance for each test_iter", "net: 'a' test_iter: [1, 1]", "", "a: a a"},
      {"inline, then files, then the shared net",
       "net: 'a' test_net: 'b' test_net_param { name: 'c' layer {} } test_iter: [1, 1, 1]", "",
       "a: c b a"},
      {"an inline train net", "train_net_param { name: 'c' layer {} }", "", "c:"},
      {"old layers inline", "net_param { name: 'c' layers { type: RELU } }", "", "c:"},
      {"net replaces net_param", "net_param { layer {} } test_iter: 1", "net: 'b'", "b: b"},
      {"net replaces train_net", "train_net: 'a' test_net: 'a' test_iter: 1", "net: 'b'", "b: a"},
      {"train_net leaves the tests alone", "net: 'a' test_iter: 1", "train_net: 'b'", "b: a"},
      {"train_net replaces train_net_param", "train_net_param {}", "train_net: 'b'", "b:"},
      {"an empty list removes the tests", "net: 'a' test_iter: 1", "test_iter: []", "a:"},
  };
  for (const auto& [why, text, overrides, nets] : kCases) {
    EXPECT_EQ(NetsOf(Read(text, overrides)), nets) << why;
  }
}

TEST_F(SolverFile, RefusesContradictions) {
  const struct {
    const char* why;
    const char* text;
    const char* overrides;
    std::string place;
    const char* says;
  } kCases[] = {
      {"no net", "test_net: 'a'", "", "s", "no net to train"},
      {"two nets", "net: 'a'\ntrain_net: 'b'", "", "s:2", "net and train_net"},
      {"two nets in the overrides", "", "net: 'a' train_net: 'b'", "--set", "net and train_net"},
      {"a missing net", "\nnet: 'c'", "", "s:2", R"(cannot read "c")"},
      {"too few test_iter", "net: 'a'\ntest_net: 'b'", "", "s:2", "0 test_iter for 1"},
      {"too many", "train_net: 'a'\ntest_iter: 1", "", "s:2", "1 test_iter for 0"},
      {"too few test_state", "net: 'a' test_iter: [1, 1]\ntest_state {}", "", "s:2",
       "1 test_state"},
      {"both kinds of type", "type: 'SGD'\nsolver_type: SGD", "", "s:2", "both type and"},
      {"input is not upgraded inline", "net_param {\ninput: 'x' }", "", "s:2", R"(type "Input")"},
      {"no layer is left", "net_param { layer { include { stage: 'x' } } }", "", "s:1", "TRAIN"},
      {"a decimal comma", "base_lr: 0,01", "", "s:1:10", "decimal point"},
      {"a Windows path", R"(net: "models\net")", "", "s:1:6", R"("models/net")"},
      {"a net for a solver", "name: 'n' layer { type: 'ReLU' }", "", "s", "looks like a net"},
      {"a solver for a net", "net: 's'", "", "s", "looks like a solver"},
      {"a misspelt override", "", "max_itr: 1", "--set", R"(did you mean "max_iter"?)"},
      {"the shell ate the quotes", "", "type: Adam", "--set", R"(write type: "Adam")"},
      {"an override written as a flag", "", "max_iter=1", "--set", "colon"},
  };
  for (const auto& row : kCases) {
    EXPECT_THAT(ErrorOf([&] { NetsOf(Read(row.text, row.overrides)); }),
                AllOf(StartsWith(row.place + ": error"), HasSubstr(row.says)))
        << row.why;
  }
}

TEST_F(SolverFile, HasOneType) {
  const struct {
    const char* why;
    const char* text;
    const char* overrides;
    const char* type;
    const char* place;
  } kCases[] = {
      {"the default", "", "", "SGD", "s"},
      {"the old enum", "\nsolver_type: RMSPROP", "", "RMSProp", "s:2"},
      {"type overrides the enum", "solver_type: ADAM", "type: 'AdaGrad'", "AdaGrad", "--set"},
      {"the enum overrides type", "type: 'Adam'", "solver_type: ADADELTA", "AdaDelta", "--set"},
  };
  for (const auto& [why, text, overrides, type, place] : kCases) {
    const SolverDefinition read = Read(text, overrides);
    EXPECT_EQ(read.solver.type(), type) << why;
    EXPECT_FALSE(read.solver.has_solver_type()) << why;
    EXPECT_EQ(read.origin.Where("type"), place) << why;
  }
}

TEST_F(SolverFile, KeepsTheFirstDeviceAndTellsOfHintsOnce) {
  for (const char* text : {"device_id: [2,\n3]", "device_id: 2 device_id: 3\n"}) {
    const SolverDefinition read =
        Read(text + std::string(" gamma: 1 richness: 9 net_param { engine: 'MKL2017' layer {} }"),
             "solver_data_type: FLOAT16");
    EXPECT_EQ(read.solver.device_id(), 2);
    EXPECT_EQ(read.origin.Where("gamma"), "s:2");
    EXPECT_THAT(read.notices,
                ElementsAre(StartsWith("s:1: each device_id after the first, richness have"),
                            StartsWith("--set: solver_data_type has no effect")));
  }
}

TEST_F(SolverFile, OverridesReplaceWholeFields) {
  const SolverDefinition read = Read("stepvalue: [1, 2] train_state { stage: 'a' }\ngamma: 0.5",
                                     "stepvalue: 7 train_state { level: 1 }");
  EXPECT_EQ(OneLineText(read.solver), "gamma: 0.5 train_state { level: 1 } stepvalue: 7");
  EXPECT_EQ(read.origin.Where("train_state.level"), "--set");
  EXPECT_EQ(read.origin.Where("gamma"), "s:2");
}

TEST_F(SolverFile, MergesStatesInOrder) {
  const SolverDefinition read = Read(R"(
      net_param { state { level: 1 stage: "net" } layer {} }
      train_state { level: 2 stage: "solver" }
      test_iter: [1, 1] test_state {} test_state { level: 4 stage: "test" })");
  const caffe::NetState train = TrainNetOf(read, {"flag"}, std::nullopt).net.state();
  EXPECT_EQ(train.phase(), caffe::TRAIN);
  EXPECT_EQ(train.level(), 2);
  EXPECT_THAT(train.stage(), ElementsAre("net", "solver", "flag"));
  EXPECT_EQ(TrainNetOf(read, {}, 0).net.state().level(), 0);

  const std::vector<NetDefinition> tests = TestNetsOf(read);
  EXPECT_EQ(OneLineText(tests.at(0).net.state()), R"(phase: TEST level: 1 stage: "net")");
  EXPECT_EQ(tests.at(1).net.state().level(), 4);
  EXPECT_THAT(tests.at(1).net.state().stage(), ElementsAre("net", "test"));
}

TEST_F(SolverFile, PlacesInlineLayersAndDoesNotUpgradeThem) {
  const NetDefinition net = TrainNetOf(
      Read("net_param {\nlayer {\ntype: 'BatchNorm' param {} param {} param {} } }"), {}, 0);
  EXPECT_EQ(net.layer_origins.at(0).Where("type"), "s:3");
  EXPECT_FALSE(net.net.layer(0).param(0).has_lr_mult());
}

}  // namespace
}  // namespace doppio
