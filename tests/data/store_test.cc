#include "data/store.h"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "base/random.h"
#include "data/lmdb_handles.h"
#include "data/store_writer.h"
#include "support/expect_error.h"
#include "support/store_builder.h"
#include "support/temp_dir.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;
using test::ErrorOf;
using testing::AllOf;
using testing::ExitedWithCode;
using testing::HasSubstr;

std::unique_ptr<Store> Open(const std::string& path, Access access = Access::kInOrder) {
  return OpenStore({.path = path}, access);
}

int64_t FilesIn(const std::string& folder) {
  return std::distance(fs::directory_iterator(folder), fs::directory_iterator());
}

// For the child process of a death test, which may change its user and limits.
[[noreturn]] void ExitZeroIfReadable(const std::string& path) {
  _exit(Open(path)->At(0).value == "value" ? 0 : 1);
}

TEST(Store, FindsEntriesInAnyOrder) {
  const test::TempDir dir;
  std::vector<std::string> values(500);
  // Values within a page and over several; together they outgrow the writer's first map.
  for (size_t i = 0; i < values.size(); ++i) values[i].assign(i * 97, static_cast<char>(i));
  test::WriteRawStore(dir.Path("db"), values);
  for (const Access access : {Access::kInOrder, Access::kRandom}) {
    const auto store = Open(dir.Path("db"), access);
    ASSERT_EQ(store->size(), 500);
    for (int trial = 0; trial < 2000; ++trial) {
      const auto index = static_cast<int64_t>(RandomStream(1).Below(trial, 500));
      const StoreEntry entry = store->At(index);
      ASSERT_EQ(entry.key, fmt::format("{:08}", index));
      ASSERT_EQ(entry.value, values[index]);
    }
  }
}

TEST(Store, OpensByFolderOrDataFileAndWritesNothing) {
  const test::TempDir dir;
  test::WriteRawStore(dir.Path("db/"), {"value"});
  for (const char* name : {"db", "db/", "db/data.mdb"}) {
    EXPECT_EQ(Open(dir.Path(name))->At(0).value, "value") << name;
  }
  EXPECT_EQ(FilesIn(dir.path()), 1);
  EXPECT_EQ(FilesIn(dir.Path("db")), 1);
}

TEST(Store, RefusesWhatIsNoLmdb) {
  const test::TempDir dir;
  for (const char* name : {"bare", "level", "blank"}) fs::create_directory(dir.Path(name));
  dir.Write("level/CURRENT", "MANIFEST-000002\n");
  dir.Write("blank/data.mdb", "");
  dir.Write("list.txt", std::string(10000, 'x'));
  const struct {
    const char* why;
    std::string path;
    std::string message;
  } cases[] = {
      {"a relative path is shown in full", "no/such_lmdb",
       fs::absolute("no/such_lmdb").string() + "\" does not exist"},
      {"no path", "", "has an empty name"},
      {"some other folder", dir.Path("bare"), "holds no data.mdb"},
      {"a LevelDB without its manifest", dir.Path("level"), "MANIFEST-000002"},
      {"a copy that had only begun", dir.Path("blank"), "is not an LMDB"},
      {"some other file", dir.Path("list.txt"), "is not an LMDB"},
  };
  for (const auto& row : cases) {
    EXPECT_THAT(ErrorOf([&] { Open(row.path); }), HasSubstr(row.message)) << row.why;
  }
}

TEST(Store, RefusesAPartialCopyOfAnyLength) {
  const test::TempDir dir;
  test::WriteRandomStore(dir.Path("db"), 20, {3, 32, 32}, 10, /*seed=*/1);
  const std::string file = dir.Path("db/data.mdb");
  for (auto size = static_cast<int64_t>(fs::file_size(file)) - 1; size > 0; size -= 1021) {
    fs::resize_file(file, size);
    EXPECT_THAT(ErrorOf([&] { Open(file); }), AllOf(HasSubstr(file), HasSubstr("copy or convert")))
        << size << " bytes";
  }
}

TEST(StoreDeathTest, ReadsAnotherUsersReadOnlyStore) {
  const test::TempDir dir;
  test::WriteRawStore(dir.Path("db"), {"value"});
  fs::permissions(dir.path(), fs::perms{0755});
  fs::permissions(dir.Path("db"), fs::perms{0555});
  fs::permissions(dir.Path("db/data.mdb"), fs::perms{0444});
  const auto read_without_root = [&] {
    constexpr uid_t kNobody = 65534;
    if (geteuid() == 0 && setuid(kNobody) != 0) _exit(2);
    ExitZeroIfReadable(dir.Path("db"));
  };
  EXPECT_EXIT(read_without_root(), ExitedWithCode(0), "");
  fs::permissions(dir.Path("db"), fs::perms{0755});
}

// As Python's lmdb.open(map_size=...) leaves a store.
void WriteStoreWithHugeMap(const std::string& folder) {
  MDB_env* env = nullptr;
  ASSERT_EQ(mdb_env_create(&env), 0);
  const LmdbHandle<MDB_env> owner(env);
  ASSERT_EQ(mdb_env_set_mapsize(env, size_t{1} << 36), 0);
  ASSERT_EQ(mdb_env_open(env, folder.c_str(), 0, 0644), 0);
  MDB_txn* txn = nullptr;
  MDB_dbi table = 0;
  std::string text = "value";
  MDB_val bytes{text.size(), text.data()};
  ASSERT_EQ(mdb_txn_begin(env, nullptr, 0, &txn), 0);
  ASSERT_EQ(mdb_dbi_open(txn, nullptr, 0, &table), 0);
  ASSERT_EQ(mdb_put(txn, table, &bytes, &bytes, 0), 0);
  ASSERT_EQ(mdb_txn_commit(txn), 0);
}

TEST(StoreDeathTest, MapsOnlyWhatTheFileHolds) {
  const test::TempDir dir;
  ASSERT_NO_FATAL_FAILURE(WriteStoreWithHugeMap(dir.path()));
  const auto read_with_a_gigabyte_to_spare = [&] {
    rlim_t mapped_pages = 0;
    std::ifstream("/proc/self/statm") >> mapped_pages;
    const rlim_t bytes = mapped_pages * sysconf(_SC_PAGESIZE) + (rlim_t{1} << 30);
    const rlimit limit{bytes, bytes};
    if (setrlimit(RLIMIT_AS, &limit) != 0) _exit(2);
    ExitZeroIfReadable(dir.path());
  };
  EXPECT_EXIT(read_with_a_gigabyte_to_spare(), ExitedWithCode(0), "");
}

TEST(StoreWriter, LeavesNothingUnlessFinished) {
  const test::TempDir dir;
  {
    StoreWriter writer(dir.Path("db"), Backend::kLmdb);
    writer.Append("key", std::string(5 << 20, 'x'));
    EXPECT_FALSE(dir.Has("db"));
  }
  EXPECT_EQ(FilesIn(dir.path()), 0);
}

TEST(StoreWriter, NeverReplacesAStore) {
  const test::TempDir dir;
  StoreWriter overtaken(dir.Path("new/db"), Backend::kLmdb);
  test::WriteRawStore(dir.Path("new/db"), {"value"});
  EXPECT_THAT(ErrorOf([&] { overtaken.Finish(); }), HasSubstr("cannot be written"));
  EXPECT_THAT(ErrorOf([&] { test::WriteRawStore(dir.Path("new/db"), {"other"}); }),
              HasSubstr("already exists"));
  EXPECT_EQ(Open(dir.Path("new/db"))->At(0).value, "value");
}

}  // namespace
}  // namespace doppio
