#include "data/stores/store.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <set>

#include "base/random.h"
#include "data/stores/datum.h"
#include "data/stores/lmdb_handles.h"
#include "data/stores/store_index.h"
#include "data/stores/store_writer.h"
#include "support/expect_error.h"
#include "support/store_builder.h"
#include "support/temp_dir.h"
#include "support/tiny_job.h"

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

using AnyStore = testing::TestWithParam<Backend>;
INSTANTIATE_TEST_SUITE_P(, AnyStore, testing::Values(Backend::kLmdb, Backend::kLevelDb),
                         [](const auto& row) { return std::string(NameOf(row.param)); });

TEST_P(AnyStore, FindsEntriesInAnyOrder) {
  const test::TempDir dir;
  std::vector<std::string> values(500);
  // Values within a page and over several; together they outgrow the writer's first map.
  for (size_t i = 0; i < values.size(); ++i) values[i].assign(i * 97, static_cast<char>(i));
  test::WriteRawStore(dir.Path("db"), values, GetParam());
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

// Keys of any length, some the start of others, and a count of the steps taken.
class SetCursor : public StoreCursor {
 public:
  SetCursor(const std::set<std::string>& keys, int64_t& steps) : keys_(keys), steps_(steps) {}

  StoreEntry Seek(std::string_view key) override {
    at_ = keys_.lower_bound(std::string(key));
    return {.key = *at_};
  }
  StoreEntry Next() override {
    ++steps_;
    return {.key = *++at_};
  }
  std::optional<StoreEntry> SeekFromEnd(int64_t later) override {
    steps_ += later;
    at_ = std::prev(keys_.end(), later + 1);
    return StoreEntry{.key = *at_};
  }

 private:
  const std::set<std::string>& keys_;
  int64_t& steps_;
  std::set<std::string>::const_iterator at_;
};

TEST(StoreIndex, TradesMemoryForAFewSteps) {
  std::set<std::string> keys{""};
  for (int i = 0; i < 5000; ++i)
    keys.insert(fmt::format("{:b}", RandomStream(1).Below(i, 1 << 14)));
  const std::vector<std::string> sorted(keys.begin(), keys.end());
  const int64_t size = std::ssize(sorted);
  // A mark takes about 17 bytes.
  for (const auto& [bytes, stride] : {std::pair(100'000, 1), {10'000, 8}, {1000, 128}}) {
    int64_t steps = 0;
    const auto index = std::make_shared<KeyIndex>(bytes);
    const auto store = MakeIndexedStore(std::make_unique<SetCursor>(keys, steps), size, index);
    for (int trial = 0; trial < 1000; ++trial) {
      const auto entry = static_cast<int64_t>(RandomStream(2).Below(trial, size));
      ASSERT_EQ(store->At(entry).key, sorted[entry]);
    }
    EXPECT_EQ(index->MarkFor(2 * stride - 1).entry, stride);
    EXPECT_LT(steps, size + 1000 * stride / 2 + 100);
  }
}

TEST(StoreIndex, ReachesBothEndsWithoutWalkingBetweenThem) {
  std::set<std::string> keys;
  for (int i = 0; i < 5000; ++i) keys.insert(fmt::format("{:04}", i));
  int64_t steps = 0;
  const auto store = MakeIndexedStore(std::make_unique<SetCursor>(keys, steps), 5000,
                                      std::make_shared<KeyIndex>(100'000));
  for (const int entry : {0, 9, 4990, 4991, 4999, 10}) {
    EXPECT_EQ(store->At(entry).key, fmt::format("{:04}", entry));
  }
  EXPECT_LT(steps, 50);
  for (const int entry : {4995, 2500, 4000, 4999, 3000}) {
    EXPECT_EQ(store->At(entry).key, fmt::format("{:04}", entry));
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

TEST(Store, IgnoresWhatCaffesLevelDbLeftInAnLmdb) {
  const test::TempDir dir;
  test::WriteRawStore(dir.Path("db"), {"value"});
  for (const char* name : {"db/CURRENT", "db/LOCK", "db/LOG"}) dir.Write(name, "");
  EXPECT_EQ(Open(dir.Path("db"))->At(0).value, "value");
}

TEST(Store, RefusesWhatIsNoStore) {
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
      {"a part of a LevelDB", dir.Path("level/CURRENT"), "give its folder"},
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

// Puts `added` values of three pages under the keys from `first` on and deletes the last `deleted`,
// in one transaction. Returns how many bytes LMDB counts as the store's.
uintmax_t PutAndDelete(const std::string& folder, int first, int added, int deleted) {
  MDB_env* env = nullptr;
  mdb_env_create(&env);
  const LmdbHandle<MDB_env> owner(env);
  mdb_env_set_mapsize(env, size_t{1} << 28);
  EXPECT_EQ(mdb_env_open(env, folder.c_str(), MDB_NOSYNC, 0644), 0);
  MDB_txn* txn = nullptr;
  MDB_dbi table = 0;
  mdb_txn_begin(env, nullptr, 0, &txn);
  mdb_dbi_open(txn, nullptr, 0, &table);
  for (int i = 0; i < added + deleted; ++i) {
    std::string name = fmt::format("{:08}", first + (i < added ? i : i - deleted));
    std::string content = name + std::string(10000, 'x');
    MDB_val key{name.size(), name.data()};
    MDB_val value{content.size(), content.data()};
    EXPECT_EQ(i < added ? mdb_put(txn, table, &key, &value, 0) : mdb_del(txn, table, &key, nullptr),
              0);
  }
  EXPECT_EQ(mdb_txn_commit(txn), 0);
  MDB_envinfo info{};
  mdb_env_info(env, &info);
  return (info.me_last_pgno + 1) * sysconf(_SC_PAGESIZE);
}

TEST(Store, MayEndBeforeItsFreePagesButNotBeforeOthers) {
  // The longer list of free pages takes pages of its own.
  for (const int deleted : {3, 400}) {
    const test::TempDir dir;
    for (int round = 0; round < 4; ++round) PutAndDelete(dir.path(), 5 * round, 5, 0);
    const uintmax_t counted = PutAndDelete(dir.path(), 20, 2 + deleted, deleted);
    const std::string file = dir.Path("data.mdb");
    ASSERT_LT(fs::file_size(file), counted);
    const auto read_all = [&] {
      const auto store = Open(file);
      ASSERT_EQ(store->size(), 22);
      for (int i = 0; i < 22; ++i) {
        ASSERT_EQ(store->At(i).value, fmt::format("{:08}", i) + std::string(10000, 'x'));
      }
    };
    read_all();
    for (auto size = static_cast<int64_t>(fs::file_size(file)) - 1; size > 0; size -= 3001) {
      fs::resize_file(file, size);
      ASSERT_THAT(ErrorOf(read_all), HasSubstr("copy or convert")) << size << " bytes";
    }
  }
}

TEST(Store, RefusesACopyWithPagesThatNeverArrived) {
  const test::TempDir dir;
  const std::vector<std::string> values(2000, std::string(40, 'x'));
  test::WriteRawStore(dir.Path("db"), values);
  EXPECT_EQ(Open(dir.Path("db"))->At(1900).key, "00001900");
  const std::string whole = dir.Read("db/data.mdb");
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  for (size_t at = 2 * page; at < whole.size(); at += page) {
    const std::string file = dir.Write("holed", std::string(whole).replace(at, page, page, '\0'));
    const auto read_all = [&] {
      const auto store = Open(file);
      store->At(1900);
      for (int64_t i = 0; i < store->size(); ++i) store->At(i);
    };
    EXPECT_THAT(ErrorOf(read_all), AllOf(HasSubstr(file), HasSubstr("is damaged"))) << at;
  }
}

TEST_P(AnyStore, OpensReadOnlyAndLockedInEightProcessesAtOnce) {
  const test::TempDir dir;
  test::WriteRawStore(dir.Path("db"), {"value"}, GetParam());
  const std::string lock_path =
      dir.Write(GetParam() == Backend::kLmdb ? "db/lock.mdb" : "db/LOCK", "");
  const int lock = open(lock_path.c_str(), O_RDWR | O_CLOEXEC);
  ASSERT_EQ(lockf(lock, F_TLOCK, 0), 0);
  for (const auto& file : fs::directory_iterator(dir.Path("db"))) {
    fs::permissions(file, fs::perms{0444});
  }
  fs::permissions(dir.path(), fs::perms{0755});
  fs::permissions(dir.Path("db"), fs::perms{0555});
  std::vector<pid_t> readers(8);
  for (pid_t& reader : readers) {
    reader = fork();
    if (reader != 0) continue;
    constexpr uid_t kNobody = 65534;
    if (geteuid() == 0 && setuid(kNobody) != 0) _exit(2);
    ErrorOf([&] { ExitZeroIfReadable(dir.Path("db")); });
    _exit(3);
  }
  for (const pid_t reader : readers) {
    int status = -1;
    waitpid(reader, &status, 0);
    EXPECT_EQ(status, 0);
  }
  close(lock);
  fs::permissions(dir.Path("db"), fs::perms{0755});
}

TEST_P(AnyStore, OfAnotherUserFeedsEightRanks) {
  const test::TinyJob job;
  const std::string record = SerializeDatum({3, 8, 8}, std::vector<uint8_t>(192), /*label=*/1);
  test::WriteRawStore(job.Path("theirs"), std::vector(40, record), GetParam());
  job.Edit("net.prototxt", "train_lmdb", "theirs");
  fs::permissions(job.path(), fs::perms::all);
  const std::string as_guest =
      geteuid() == 0 ? "env HOME=$PWD setpriv --reuid=65534 --regid=65534 --clear-groups " : "";
  if (test::RunShell(job.path(), as_guest + "test -x " + test::Tool("caffe")).status != 0) {
    GTEST_SKIP() << "no other user can run this build";
  }
  const auto [status, log] = test::RunShell(
      job.path(), fmt::format("chmod -R a+rX . && chmod -R a-w theirs && OMP_NUM_THREADS=1 {}{}{} "
                              "train --solver=solver.prototxt --set=max_iter:2",
                              as_guest, test::Mpirun(8), test::Tool("caffe")));
  fs::permissions(job.Path("theirs"), fs::perms::owner_all);
  EXPECT_EQ(status, 0) << log;
  EXPECT_THAT(log, HasSubstr("8 ranks x 4"));
}

// As Python's lmdb.open(map_size=...) leaves a store.
void WriteStoreWithHugeMap(const std::string& folder, std::string value, size_t map_bytes) {
  MDB_env* env = nullptr;
  ASSERT_EQ(mdb_env_create(&env), 0);
  const LmdbHandle<MDB_env> owner(env);
  ASSERT_EQ(mdb_env_set_mapsize(env, map_bytes), 0);
  ASSERT_EQ(mdb_env_open(env, folder.c_str(), 0, 0644), 0);
  MDB_txn* txn = nullptr;
  MDB_dbi table = 0;
  MDB_val bytes{value.size(), value.data()};
  ASSERT_EQ(mdb_txn_begin(env, nullptr, 0, &txn), 0);
  ASSERT_EQ(mdb_dbi_open(txn, nullptr, 0, &table), 0);
  ASSERT_EQ(mdb_put(txn, table, &bytes, &bytes, 0), 0);
  ASSERT_EQ(mdb_txn_commit(txn), 0);
}

TEST(Store, WithATerabyteMapFeedsAJobUnderALimitOnMemory) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "AddressSanitizer cannot start under such a limit";
#endif
  const test::TinyJob job;
  const std::string record = SerializeDatum({3, 8, 8}, std::vector<uint8_t>(192), /*label=*/1);
  ASSERT_NO_FATAL_FAILURE(WriteStoreWithHugeMap(job.path(), record, size_t{1} << 40));
  job.Edit("net.prototxt", "train_lmdb", "data.mdb");
  const auto [status, log] = test::RunShell(
      job.path(),
      fmt::format("ulimit -v 8000000; OMP_NUM_THREADS=1 {} train --solver=solver.prototxt",
                  test::Tool("caffe")));
  EXPECT_EQ(status, 0) << log;
  EXPECT_TRUE(job.Has("solver_iter_6.caffemodel"));
}

TEST(StoreDeathTest, MapsOnlyWhatTheFileHolds) {
  const test::TempDir dir;
  ASSERT_NO_FATAL_FAILURE(WriteStoreWithHugeMap(dir.path(), "value", size_t{1} << 36));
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

TEST_P(AnyStore, LeavesNothingUnlessFinished) {
  const test::TempDir dir;
  {
    StoreWriter writer(dir.Path("db"), GetParam());
    writer.Append("key", std::string(5 << 20, 'x'));
    writer.Close();
    EXPECT_FALSE(dir.Has("db"));
  }
  EXPECT_EQ(FilesIn(dir.path()), 0);
}

TEST_P(AnyStore, IsNeverReplacedUnasked) {
  const test::TempDir dir;
  StoreWriter overtaken(dir.Path("new/db"), GetParam());
  test::WriteRawStore(dir.Path("new/db"), {"value"}, GetParam());
  EXPECT_THAT(ErrorOf([&] { overtaken.Finish(); }), HasSubstr("cannot be written"));
  EXPECT_THAT(ErrorOf([&] { test::WriteRawStore(dir.Path("new/db"), {"other"}); }),
              HasSubstr("already exists"));
  EXPECT_EQ(Open(dir.Path("new/db"))->At(0).value, "value");
}

TEST_P(AnyStore, IsReplacedOnlyByAWholeOne) {
  const test::TempDir dir;
  test::WriteRawStore(dir.Path("db"), {"old", "old"}, GetParam());
  StoreWriter writer(dir.Path("db"), GetParam(), IfExists::kReplace);
  writer.Append("key", "new");
  EXPECT_EQ(Open(dir.Path("db"))->At(1).value, "old");
  writer.Finish();
  EXPECT_EQ(Open(dir.Path("db"))->size(), 1);
  EXPECT_EQ(Open(dir.Path("db"))->At(0).value, "new");

  fs::create_directory(dir.Path("db/photos"));
  for (const std::string& path : {dir.path(), dir.Path("db"), dir.Write("file", "")}) {
    EXPECT_THAT(ErrorOf([&] { StoreWriter(path, GetParam(), IfExists::kReplace); }),
                HasSubstr("is not replaced"));
  }
}

}  // namespace
}  // namespace doppio
