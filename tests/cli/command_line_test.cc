// Flags, log lines and warnings.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "base/text.h"
#include "support/tiny_job.h"

namespace doppio::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::MatchesRegex;
using ::testing::Not;

// Expects the log to end in lines that match `patterns`, where ~ stands for a number, and all its
// lines to have Caffe's prefix: four fields and no year.
void ExpectLogEnd(const std::string& log, const std::vector<std::string>& patterns) {
  for (const std::string& line : Split(log, '\n')) {
    EXPECT_THAT(line,
                MatchesRegex(R"([IW][0-9]{4} [0-9:]{8}\.[0-9]{6} +[0-9]+ [a-z_.]+:[0-9]+\] .*)"));
  }
  const std::vector<std::string> lines = Messages(log, 'I');
  ASSERT_GE(lines.size(), patterns.size()) << log;
  size_t next = lines.size() - patterns.size();
  for (const std::string& pattern : patterns) {
    std::string regex;
    for (const char c : pattern) {
      if (std::string_view("()*.").find(c) != std::string_view::npos) regex += '\\';
      regex += c == '~' ? "[0-9][-+.e0-9]*" : std::string(1, c);
    }
    EXPECT_THAT(lines[next++], MatchesRegex(regex));
  }
}

TEST(Log, OfTrainHasCaffesLinesOnceForAllRanks) {
  const TinyJob job;
  const std::string log = job.Train("run", "max_iter: 2 display: 2 test_interval: 2", 2);
  ExpectLogEnd(log, {"Memory required for data: ~",
                     "Effective batch: 2 ranks x 4 = 8",
                     "Solving tiny",
                     "Learning Rate Policy: fixed",
                     "A snapshot takes ~ KiB, and its disk has ~ [KMGTP]iB free",
                     "Run [0-9a-f]{16}",
                     "Iteration 0, Testing net (#0)",
                     "    Test net output #0: accuracy = ~",
                     "    Test net output #1: loss = ~ (* 1 = ~ loss)",
                     "Iteration 0 (0 iter/s, ~s/2 iters), loss = ~",
                     "    Train net output #0: loss = ~ (* 1 = ~ loss)",
                     "Iteration 0, lr = 0.02",
                     "Speed: ~ images/s; compute ~%, waiting for data ~%, communication ~%",
                     "Snapshotting to binary proto file run_iter_2.caffemodel",
                     "Snapshotting solver state to binary proto file run_iter_2.solverstate",
                     "Iteration 2, loss = ~",
                     "Iteration 2, Testing net (#0)",
                     "    Test net output #0: accuracy = ~",
                     "    Test net output #1: loss = ~ (* 1 = ~ loss)",
                     "Optimization Done."});
  EXPECT_EQ(CountOf(log, "Solving"), 1);
}

TEST(Log, StartsWithOneScreenHoweverDeepTheNet) {
  const TinyJob job;
  std::string net = job.Read("net.prototxt");
  for (int i = 0; i < 50; ++i) {
    net.insert(net.find("layer { name: \"fc1\""),
               R"(layer { type: "TanH" bottom: "conv" top: "conv" } )");
  }
  job.Write("net.prototxt", net);
  const std::string log = job.Train("run", "", 2);
  const std::string start = log.substr(0, log.find("Iteration 0"));
  EXPECT_LE(CountOf(start, "\n"), 20) << start;
  for (const char* fact :
       {"2 ranks on 1 host", "Effective batch: 2 ranks x 4 = 8", "61 layers, 823 parameters",
        "Memory of each rank: ", " kernels, 1 thread", "Kernels: "}) {
    EXPECT_THAT(start, HasSubstr(fact));
  }
}

TEST(Log, OfTestHasEachBatchAndTheMeans) {
  const TinyJob job;
  job.Train("run");
  const std::string log =
      job.Caffe("test --model=net.prototxt --weights=run_iter_6.caffemodel --iterations=2").output;
  ExpectLogEnd(log, {"Running for 2 iterations.", "Batch 0, accuracy = ~", "Batch 0, loss = ~",
                     "Batch 1, accuracy = ~", "Batch 1, loss = ~", "Loss: ~", "accuracy = ~",
                     "loss = ~ (* 1 = ~ loss)"});
  const std::vector<float> losses = NumbersAfter(log, "loss = ");
  ASSERT_EQ(losses.size(), 3);
  EXPECT_NEAR(losses[2], (losses[0] + losses[1]) / 2, 2e-5);
}

TEST(Log, OfTimeHasEachLayerAndTheTotals) {
  const TinyJob job;
  const std::string log = job.Caffe("time --model=net.prototxt --iterations=2").output;
  ExpectLogEnd(log,
               {"      loss\tforward: ~ ms.", "      loss\tbackward: ~ ms.",
                "Average Forward pass: ~ ms.", "Average Backward pass: ~ ms.",
                "Average Forward-Backward: ~ ms.", "Total Time: ~ ms.", "*** Benchmark ends ***"});
  EXPECT_EQ(CountOf(log, "forward-backward time: "), 2);
  EXPECT_EQ(CountOf(log, "\tforward: "), 11);
  EXPECT_THAT(job.Caffe("time --model=net.prototxt --iterations=1 --phase=TEST").output,
              HasSubstr("accuracy\tforward: "));
}

TEST(Log, AlsoGoesToAFolderThatIsMadeForIt) {
  const TinyJob job;
  EXPECT_THAT(job.Train("run", "", 1, "--log_dir=logs/first"), HasSubstr("Optimization Done."));
  EXPECT_THAT(job.Read("logs/first/caffe.INFO"), HasSubstr("Optimization Done."));
}

TEST(Flags, TakeCaffesSpellings) {
  const struct {
    const char* why;
    const char* arguments;
  } kCases[] = {
      {"two dashes and =", "train --solver=solver.prototxt --set='max_iter: 2'"},
      {"one dash", "train -solver=solver.prototxt -set='max_iter: 2'"},
      {"a space", "train -solver solver.prototxt --set 'max_iter: 2'"},
      {"before the verb", "--solver solver.prototxt -set 'max_iter: 2' train"},
      {"a switch takes no word", "--optimize train --solver=solver.prototxt --set=max_iter:2"},
      {"a negated switch", "train --nooptimize --solver=solver.prototxt --set=max_iter:2"},
  };
  for (const auto& [why, arguments] : kCases) {
    const TinyJob job;
    const ProcessResult result = job.Caffe(arguments);
    EXPECT_EQ(result.status, 0) << why << result.output;
    EXPECT_TRUE(job.Has("solver_iter_2.caffemodel")) << why;
  }
}

TEST(Flags, SetEqualsEditingTheSolver) {
  const TinyJob job;
  const std::string log = job.Train("set", "base_lr: 0.005 test_iter: [] test_interval: 0");
  EXPECT_THAT(log, Not(HasSubstr("Testing net")));
  job.Edit("solver.prototxt", "base_lr: 0.02", "base_lr: 0.005");
  job.Train("edited");
  EXPECT_EQ(job.Weights("set_iter_6.caffemodel"), job.Weights("edited_iter_6.caffemodel"));
}

TEST(Locale, WithADecimalCommaChangesNoNumber) {
  const TinyJob job;
  job.Write("ascii", "<escape_char> /\nCHARMAP\n<U0000>..<U007F> /x00\nEND CHARMAP\n");
  job.Write("numbers", R"(LC_NUMERIC
    decimal_point ","
    thousands_sep "."
    grouping 3
    END LC_NUMERIC
  )");
  // glibc's newlocale leaks its copy of LOCPATH.
  const std::string environment = "LOCPATH=$PWD LC_ALL=comma LSAN_OPTIONS=detect_leaks=0";
  // localedef fails for the categories that are left out, but writes them all the same.
  const std::string make = "localedef --quiet --force -f ./ascii -i ./numbers ./comma; ";
  if (RunShell(job.path(), make + environment + " env printf %.1f 1").output != "1,0") {
    GTEST_SKIP() << "localedef cannot make a locale here";
  }
  const std::string fields = "base_lr: 0.005 random_seed: 1234567";
  const std::string plain = job.Train("plain", fields);
  const auto [status, log] =
      job.Caffe(fmt::format("train --solver=solver.prototxt --set='{}'", fields),
                {.environment = environment});
  ASSERT_EQ(status, 0) << log;
  EXPECT_EQ(job.Weights("solver_iter_6.caffemodel"), job.Weights("plain_iter_6.caffemodel"));
  EXPECT_EQ(NumbersAfter(log, " = "), NumbersAfter(plain, " = "));
  EXPECT_THAT(log, HasSubstr("seed: 1234567\n"));
  EXPECT_THAT(log, Not(testing::ContainsRegex("[0-9],[0-9]")));
}

TEST(TextFiles, SavedOnWindowsTrainAlike) {
  const TinyJob job;
  job.Train("unix");
  for (const char* name : {"net.prototxt", "solver.prototxt"}) {
    std::string text = "\xEF\xBB\xBF";
    for (const std::string& line : Split(job.Read(name), '\n')) text += line + "\r\n";
    job.Write(name, text);
  }
  job.Train("windows");
  EXPECT_EQ(job.Weights("windows_iter_6.caffemodel"), job.Weights("unix_iter_6.caffemodel"));
}

TEST(TextFiles, OfTheOldKindTrainAlike) {
  const TinyJob job;
  job.Write("net.prototxt", R"(
    layer { name: "data" type: "Data" top: "data" top: "label" transform_param { scale: 0.004 }
            data_param { source: "train_lmdb" batch_size: 4 } }
    layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
            param { lr_mult: 1 } param { lr_mult: 2 decay_mult: 0 }
            inner_product_param { num_output: 4 weight_filler { type: "xavier" } } }
    layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" })");
  job.Train("new");
  job.Write("net.prototxt", R"(
    layers { name: "data" type: DATA top: "data" top: "label"
             data_param { source: "train_lmdb" batch_size: 4 scale: 0.004 } }
    layers { name: "fc" type: INNER_PRODUCT bottom: "data" top: "fc"
             blobs_lr: 1 blobs_lr: 2 weight_decay: 1 weight_decay: 0
             inner_product_param { num_output: 4 weight_filler { type: "xavier" } } }
    layers { name: "loss" type: SOFTMAX_LOSS bottom: "fc" bottom: "label" })");
  job.Train("old");
  EXPECT_EQ(job.Weights("old_iter_6.caffemodel"), job.Weights("new_iter_6.caffemodel"));
}

TEST(Flags, StageAndLevelChooseLayers) {
  const TinyJob job;
  job.Edit("net.prototxt", R"("accuracy"
  include { phase: TEST })",
           R"("accuracy" include { stage: "a" stage: "b" min_level: 2 })");
  EXPECT_THAT(job.Train("run", "", 1, "--stage=a,b --level=2"),
              HasSubstr("Train net output #0: accuracy"));
  EXPECT_THAT(job.Train("run", "", 1, "--stage=a,b"), Not(HasSubstr("accuracy")));
}

TEST(Flags, ManyThreadsFitInLittleAddressSpace) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "the sanitizers cannot start under such a limit";
#endif
  const TinyJob job;
  const auto train = [&](const char* flags) {
    return RunShell(job.path(), fmt::format("ulimit -v 8000000; {} train --solver=solver.prototxt "
                                            "--threads=64 --set='max_iter: 1 test_iter: 1' {}",
                                            Tool("caffe"), flags));
  };
  const ProcessResult tuned = train("");
  EXPECT_EQ(tuned.status, 0) << tuned.output;
  const ProcessResult plain = train("--optimize=false");
  EXPECT_EQ(plain.status, 1);
  EXPECT_THAT(plain.output, HasSubstr("OpenBLAS, which needs 10400 MiB of address space"));
}

TEST(Flags, PrintThePlanOnRequest) {
  const TinyJob job;
  EXPECT_THAT(job.Train("run", "", 1, "--v=1"), HasSubstr("bucket"));
  EXPECT_THAT(job.Train("run"), Not(HasSubstr("bucket")));
}

TEST(Warnings, NameEachSettingThatHasNoEffect) {
  const struct {
    const char* fields;
    const char* flags;
    const char* warning;
  } kCases[] = {
      {"device_id: 1 solver_mode: CPU", "", "device_id has no effect"},
      {"test_iter: []", "", "solver.prototxt:9: test_interval has no effect: there is no test net"},
      {"gamma: 0.1", "", R"(gamma has no effect: lr_policy "fixed" does not read it)"},
      {"power: 1", "", "power has no effect"},
      {"stepsize: 2", "", "stepsize has no effect"},
      {R"(lr_policy: "step" gamma: 0.1 stepsize: 2 stepvalue: 3)", "", "stepvalue has no effect"},
      {R"(lr_policy: "multistep")", "", "without a stepvalue the rate stays fixed"},
      {R"(lr_policy: "poly")", "", "without power the rate stays fixed"},
      {R"(lr_policy: "inv" power: 1)", "", "without gamma the rate stays fixed"},
      {"momentum2: 0.9", "", R"(momentum2 has no effect: type "SGD" does not read it)"},
      {"rms_decay: 0.9", "", "rms_decay has no effect"},
      {"delta: 1e-6", "", "delta has no effect"},
      {R"(weights: "other")", "--weights=old_iter_6.caffemodel", "--weights replaces it"},
      {"", "--snapshot=old_iter_6.solverstate", "solver.prototxt:6: max_iter is 6 and the snap"},
  };
  const TinyJob job;
  EXPECT_THAT(Messages(job.Train("old"), 'W'), IsEmpty());
  for (const auto& [fields, flags, warning] : kCases) {
    EXPECT_THAT(Messages(job.Train("run", fields, 1, flags), 'W'), ElementsAre(HasSubstr(warning)));
  }
}

TEST(Warnings, ComeOnceForAllRanksAndNets) {
  const TinyJob job;
  job.Train("old");
  job.Edit("net.prototxt", "kernel_size: 3", "kernel_size: 3 engine: CUDNN");
  job.Edit("net.prototxt", R"(name: "fc1")", R"(name: "fc1_new")");
  job.Edit("net.prototxt", R"(name: "score")", R"(name: "score_new")");
  EXPECT_THAT(Messages(job.Train("run", "gamma: 0.1", 3, "--weights=old_iter_6.caffemodel"), 'W'),
              ElementsAre(HasSubstr("gamma has no effect"),
                          HasSubstr(R"(net.prototxt:9: layer "conv": engine has no effect)"),
                          HasSubstr("start from their fillers: fc1_new, score_new")));
}

}  // namespace
}  // namespace doppio::test
