// The help, the version, the manual page and the completion.

#include "cli/help.h"

#include <gflags/gflags.h>
#include <gmock/gmock.h>

#include "base/text.h"
#include "support/tiny_job.h"

namespace doppio::test {
namespace {

using ::testing::HasSubstr;
using ::testing::MatchesRegex;
using ::testing::Not;

TEST(Help, ShowsOneVerbsFlagsAndAnExample) {
  const TinyJob job;
  const auto [status, help] = job.Caffe("help test");
  EXPECT_EQ(status, 0);
  EXPECT_THAT(help, HasSubstr("--iterations=N|all"));
  EXPECT_THAT(help, HasSubstr("Example:\n  caffe test --model="));
  for (const char* foreign : {"--solver", "--logtostderr", "--flagfile"})
    EXPECT_THAT(help, Not(HasSubstr(foreign)));
  for (const char* other_way : {"test --help", "-h test", "help test --help"})
    EXPECT_EQ(job.Caffe(other_way).output, help);
  EXPECT_EQ(job.Caffe("help test", {.ranks = 2}).output, help);
  EXPECT_EQ(job.Caffe("help trian").status, 1);
}

TEST(Help, WithoutAVerbListsThem) {
  const TinyJob job;
  const std::string overview = job.Caffe("--help").output;
  EXPECT_EQ(job.Caffe("help").output, overview);
  EXPECT_LE(CountOf(overview, "\n"), 23);
  for (const Verb& verb : Verbs()) EXPECT_THAT(overview, HasSubstr("\n  " + verb.name + " "));
}

TEST(Help, CoversEveryFlagOfOursAndItsExamplesUseOnlyTheirOwn) {
  std::vector<gflags::CommandLineFlagInfo> flags;
  gflags::GetAllFlags(&flags);
  std::erase_if(
      flags, [](const auto& flag) { return flag.filename.find("src/cli/") == std::string::npos; });
  EXPECT_GT(flags.size(), 50);
  const std::string page = ManualPage();
  for (const gflags::CommandLineFlagInfo& flag : flags)
    EXPECT_THAT(page, HasSubstr("\\-\\-" + flag.name));
  for (const Verb& verb : Verbs()) {
    for (const std::string& word : Split(verb.example, ' ')) {
      if (!word.starts_with("--") || verb.name == "launch") continue;
      EXPECT_TRUE(verb.Takes(word.substr(2, word.find('=') - 2))) << verb.example;
    }
  }
}

TEST(Version, NamesTheCommitAndTheBackEnds) {
  const std::string gpu = SimulatorFolder().empty() ? "none" : "CUDA with cuDNN and cuBLAS";
  EXPECT_THAT(
      TinyJob().Caffe("-version").output,
      MatchesRegex("caffe version [0-9.]+ .Doppio.\ncommit: ([0-9a-f]{12,}(-dirty)?|unknown)\n"
                   "CPU: [a-z0-9]+ kernels, oneDNN, OpenBLAS\nGPU: " +
                   gpu + "\nranks: .*MPI.* [0-9.]+, ZeroMQ [0-9.]+.*\n"));
}

TEST(Completion, OffersVerbsFlagsAndChoicesAndElseLeavesFilesToBash) {
  const TempDir folder;
  folder.Write("caffe.bash", BashCompletion());
  const struct {
    const char* typed;
    const char* offered;
  } kCases[] = {{"caffe t", "train test time"},
                {"caffe help ex", "export"},
                {"caffe train --re", "--resume --report_dir= --reproducible --reduce="},
                {"caffe plot --", "--help --output="},
                {"caffe launch --nnodes=2 train --s",
                 "--solver= --snapshot= --set= --sigint_effect= --sighup_effect= --stage="},
                {"caffe train --precision=b", "bf16"},
                {"caffe test --iterations=", "all"},
                {"caffe train --solver=", ""},
                {"caffe predict --top=1 ", ""}};
  for (const auto& [typed, offered] : kCases) {
    folder.Write("try", std::string("source caffe.bash; COMP_LINE='") + typed +
                            "'; COMP_POINT=${#COMP_LINE}; _caffe; echo -n \"${COMPREPLY[*]}\"");
    const std::vector<std::string> words = Split(RunShell(folder.path(), "bash try").output, ' ');
    EXPECT_THAT(words, ::testing::UnorderedElementsAreArray(Split(offered, ' '))) << typed;
  }
}

}  // namespace
}  // namespace doppio::test
