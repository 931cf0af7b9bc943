#include "world/job_key.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>
#include <set>

#include "support/expect_error.h"
#include "support/temp_dir.h"
#include "variables.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

constexpr fs::perms kOwnersOnly = fs::perms::owner_read | fs::perms::owner_write;

TEST(KeyFile, LiesInTheXdgConfigFolder) {
  EXPECT_EQ(KeyFilePath(test::Variables("XDG_CONFIG_HOME=/x HOME=/h")), "/x/doppio/job.key");
  EXPECT_EQ(KeyFilePath(test::Variables("XDG_CONFIG_HOME=x HOME=/h")), "/h/.config/doppio/job.key");
}

TEST(KeyFile, IsMadeOnceForAllWhoAskAtOnce) {
  const test::TempDir dir;
  const fs::path path = dir.Path("config/doppio/job.key");
  EXPECT_EQ(ReadKeyFile(path), std::nullopt);
  std::vector<std::future<std::string>> makers(8);
  for (auto& maker : makers) maker = std::async(std::launch::async, ReadOrMakeKeyFile, path);
  std::set<std::string> keys;
  for (auto& maker : makers) keys.insert(maker.get());
  EXPECT_THAT(keys, testing::ElementsAre(testing::MatchesRegex("[0-9a-f]{64}")));
  EXPECT_EQ(fs::status(path).permissions(), kOwnersOnly);
  EXPECT_NE(ReadOrMakeKeyFile(dir.Path("another")), *keys.begin());
}

TEST(KeyFile, MayBePastedButNotShortOrOpenToOthers) {
  const test::TempDir dir;
  const auto read = [&](const std::string& text, fs::perms mode = kOwnersOnly) {
    fs::permissions(dir.Write("key", text), mode);
    return ReadKeyFile(dir.Path("key"));
  };
  const std::string key = DrawKey();
  for (const std::string& text : {key, key + " \r\n", "\n " + key + "\n\n", "\xEF\xBB\xBF" + key}) {
    EXPECT_EQ(read(text), key);
  }
  EXPECT_THAT(test::ErrorOf([&] { return read("abc\n"); }), HasSubstr("has 3 characters"));
  EXPECT_THAT(test::ErrorOf([&] { return read(key, kOwnersOnly | fs::perms::others_read); }),
              HasSubstr("chmod 600"));
  EXPECT_THAT(test::ErrorOf([&] { return ReadOrMakeKeyFile(dir.Path("key/below")); }),
              HasSubstr("DOPPIO_JOB_TOKEN"));
}

}  // namespace
}  // namespace doppio
