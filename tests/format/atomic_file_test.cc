#include "format/io/atomic_file.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <filesystem>
#include <iterator>

#include "format/io/output_guard.h"
#include "support/expect_error.h"
#include "support/snapshot_files.h"
#include "support/temp_dir.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;
using test::ErrorOf;
using test::TempDir;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

int64_t CountFiles(const std::string& folder) {
  return std::distance(fs::directory_iterator(folder), fs::directory_iterator());
}

TEST(AtomicFile, ReplacesTheFileBehindALinkAndLeavesNothingElse) {
  const TempDir dir;
  fs::create_symlink(dir.Write("real", "a longer old text"), dir.Path("link"));
  WriteFileAtomically(dir.Path("link"), "new");
  EXPECT_EQ(dir.Read("real"), "new");
  EXPECT_TRUE(fs::is_symlink(dir.Path("link")));
  EXPECT_EQ(CountFiles(dir.path()), 2);
}

TEST(AtomicFile, AFileSizeLimitLeavesTheOldSnapshot) {
  const SolverState state{.history = {{.shape = {1000}, .data = std::vector<float>(1000)}}};
  for (const char* name : {"a.solverstate", "a.solverstate.h5"}) {
    const TempDir dir;
    const std::string path = dir.Write(name, "old");
    rlimit before{};
    ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &before), 0);
    const rlimit small{.rlim_cur = 1000, .rlim_max = before.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
    const std::string error = ErrorOf([&] { test::SaveState(path, state); });
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &before), 0);

    EXPECT_THAT(error, AllOf(HasSubstr(path), HasSubstr("ulimit -f")));
    EXPECT_EQ(dir.Read(name), "old");
    EXPECT_EQ(CountFiles(dir.path()), 1);
  }
}

TEST(PrepareOutputPath, CreatesTheFolderButNoFile) {
  const TempDir dir;
  PrepareOutputPath(dir.Path("a/b/run"), "solver:3");
  EXPECT_EQ(CountFiles(dir.Path("a/b")), 0);
}

TEST(PrepareOutputPath, RefusesWhatCannotBeWritten) {
  const TempDir dir;
  ASSERT_EQ(mkfifo(dir.Path("pipe").c_str(), 0600), 0);
  const struct {
    const char* why;
    std::string path;
    const char* says;
  } kCases[] = {
      {"a file stands where a folder should", dir.Write("file", "") + "/run", "cannot write"},
      {"a folder has the name", dir.path(), "it is a folder"},
      {"renaming would destroy a special file", dir.Path("pipe"), "a device or a pipe"},
      {"no path at all", "", "empty"},
  };
  for (const auto& row : kCases) {
    EXPECT_THAT(ErrorOf([&] { PrepareOutputPath(row.path, "solver:3"); }),
                AllOf(StartsWith("solver:3: error"), HasSubstr(row.path), HasSubstr(row.says)))
        << row.why;
  }
}

}  // namespace
}  // namespace doppio
