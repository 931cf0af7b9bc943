#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <leveldb/db.h>

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/random.h"
#include "data/stores/store.h"
#include "support/expect_error.h"
#include "support/image_files.h"
#include "support/temp_dir.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using Entries = std::map<std::string, std::string>;

// A store as other programs leave it: Snappy tables that overlap, deleted and rewritten keys, and
// the last entries only in the log.
class LevelDbStore : public testing::Test {
 protected:
  void SetUp() override {
    for (int round = 0; round < 6; ++round) {
      leveldb::Options options;
      options.create_if_missing = true;
      leveldb::DB* db = nullptr;
      ASSERT_TRUE(leveldb::DB::Open(options, dir_.path(), &db).ok());
      const std::unique_ptr<leveldb::DB> owner(db);
      for (int i = 0; i < 60; ++i) {
        const std::string key = std::to_string(RandomStream(round).Below(i, 200));
        entries_[key] = fmt::format("{:>900}", round * 100 + i);
        if (i % 9 == 0) entries_.erase(key);
        ASSERT_TRUE((i % 9 == 0 ? db->Delete({}, key) : db->Put({}, key, entries_[key])).ok());
      }
      // Else a fourth table starts a compaction that closing cuts short, and that leaves a stray
      // file.
      if (round == 1) db->CompactRange(nullptr, nullptr);
    }
  }

  Entries ReadBackwards() const {
    const auto store = OpenStore({.path = dir_.path()}, Access::kRandom);
    Entries entries;
    for (int64_t i = store->size() - 1; i >= 0; --i) {
      const StoreEntry entry = store->At(i);
      EXPECT_TRUE(entries.empty() || entry.key < entries.begin()->first);
      entries.emplace(entry.key, entry.value);
    }
    return entries;
  }

  Entries Files() const {
    Entries files;
    for (const auto& file : fs::directory_iterator(dir_.path())) {
      const std::string name = file.path().filename();
      if (!name.starts_with("LO")) files[name] = dir_.Read(name);  // LOCK and LOG are not data.
    }
    return files;
  }

  test::TempDir dir_;
  Entries entries_;
};

TEST_F(LevelDbStore, ReadsTablesAndLogAndChangesNothing) {
  const Entries files = Files();
  // The second pass uses the index that the first has built.
  for (int pass = 0; pass < 2; ++pass) EXPECT_EQ(ReadBackwards(), entries_);
  EXPECT_EQ(Files(), files);
}

TEST_F(LevelDbStore, RefusesAPartialCopy) {
  for (const auto& [name, content] : Files()) {
    for (const size_t size : {content.size() - 1, content.size() / 2}) {
      dir_.Write(name, content.substr(0, size));
      EXPECT_THAT(test::ErrorOf([&] { ReadBackwards(); }), HasSubstr("copy or convert"))
          << name << " at " << size;
    }
    if (name.ends_with(".ldb") || name.ends_with(".log")) {
      fs::remove(dir_.Path(name));
      EXPECT_THAT(test::ErrorOf([&] { ReadBackwards(); }),
                  HasSubstr(name.ends_with(".log") ? "lacks its NUMBER.log" : "missing"));
    }
    dir_.Write(name, content);
  }
}

TEST_F(LevelDbStore, ReadsOrRefusesDamagedFiles) {
  int trial = 0;
  int refused = 0;
  for (const auto& [name, content] : Files()) {
    for (int i = 0; i < 40; ++i) {
      const std::string damaged = test::Damage(content, ++trial);
      dir_.Write(name, damaged);
      try {
        // A log that is cut between two records is that of an earlier, whole store.
        const bool same = ReadBackwards() == entries_;
        EXPECT_TRUE(same || damaged.size() < content.size()) << name << ", trial " << trial;
      } catch (const Error& error) {
        EXPECT_THAT(error.what(), HasSubstr(dir_.path()));
        ++refused;
      }
    }
    dir_.Write(name, content);
  }
  EXPECT_GT(refused, trial / 2);
}

}  // namespace
}  // namespace doppio
