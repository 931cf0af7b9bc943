#include "data/lmdb_store.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <system_error>
#include <utility>
#include <vector>

#include "data/lmdb_handles.h"

namespace doppio {
namespace {

constexpr std::string_view kCopyAgain = "copy or convert the store again";

std::string_view View(const MDB_val& bytes) {
  return {static_cast<const char*>(bytes.mv_data), bytes.mv_size};
}

// Reads through a cursor. Stepping over an entry reads its key's page but not its value's.
class LmdbStore : public Store {
 public:
  LmdbStore(StoreOrigin origin, const std::string& file, unsigned extra_flags)
      : origin_(std::move(origin)) {
    Map(file, extra_flags);
    OpenCursor();
  }

  int64_t size() const override { return size_; }

  // Walks from the nearest of the cursor and the two ends.
  StoreEntry At(int64_t index) override {
    const int64_t last = size_ - 1;
    if (cursor_index_ < 0 || index < std::abs(index - cursor_index_)) Move(MDB_FIRST, 0);
    if (last - index < std::abs(index - cursor_index_)) Move(MDB_LAST, last);
    while (cursor_index_ < index) Move(MDB_NEXT, cursor_index_ + 1);
    while (cursor_index_ > index) Move(MDB_PREV, cursor_index_ - 1);
    return entry_;
  }

 private:
  void Map(const std::string& file, unsigned extra_flags) {
    std::error_code error;
    const uintmax_t file_bytes = std::filesystem::file_size(file, error);
    Check(error.value());
    if (file_bytes == 0) Check(MDB_INVALID);

    MDB_env* env = nullptr;
    Check(mdb_env_create(&env));
    env_.reset(env);
    // Otherwise LMDB maps what the writer reserved, which is often 1 TiB.
    Check(mdb_env_set_mapsize(env, file_bytes));
    constexpr unsigned kFlags = MDB_RDONLY | MDB_NOLOCK | MDB_NOTLS | MDB_NOSUBDIR;
    Check(mdb_env_open(env, file.c_str(), kFlags | extra_flags, 0));
    ExpectWhole(file_bytes);
  }

  // Touching a mapped page that the file lacks would raise SIGBUS.
  void ExpectWhole(uintmax_t file_bytes) const {
    MDB_envinfo info{};
    MDB_stat stat{};
    Check(mdb_env_info(env_.get(), &info));
    Check(mdb_env_stat(env_.get(), &stat));
    const uintmax_t used_bytes = (info.me_last_pgno + 1) * stat.ms_psize;
    if (file_bytes < used_bytes) {
      throw origin_.Fault(
          fmt::format("is cut short: its data file has {} of {} bytes", file_bytes, used_bytes),
          kCopyAgain);
    }
  }

  void OpenCursor() {
    MDB_txn* txn = nullptr;
    Check(mdb_txn_begin(env_.get(), nullptr, MDB_RDONLY, &txn));
    txn_.reset(txn);
    MDB_dbi table = 0;
    Check(mdb_dbi_open(txn, nullptr, 0, &table));
    MDB_stat stat{};
    Check(mdb_stat(txn, table, &stat));
    size_ = static_cast<int64_t>(stat.ms_entries);
    MDB_cursor* cursor = nullptr;
    Check(mdb_cursor_open(txn, table, &cursor));
    cursor_.reset(cursor);
  }

  void Move(MDB_cursor_op step, int64_t new_index) {
    MDB_val key{};
    MDB_val value{};
    cursor_index_ = -1;
    Check(mdb_cursor_get(cursor_.get(), &key, &value, step));
    cursor_index_ = new_index;
    entry_ = {.key = View(key), .value = View(value)};
  }

  // LMDB's own codes are negative; the others are errno's.
  void Check(int status) const {
    if (status == MDB_SUCCESS) return;
    if (status > 0) {
      throw origin_.Fault(fmt::format("cannot be read: {}", mdb_strerror(status)),
                          "check the permissions of its data file, and any limit on memory");
    }
    throw origin_.Fault(fmt::format("is damaged, or is not an LMDB ({})", mdb_strerror(status)),
                        fmt::format("check the path, or {}", kCopyAgain));
  }

  StoreOrigin origin_;
  LmdbHandle<MDB_env> env_;
  LmdbHandle<MDB_txn> txn_;
  LmdbHandle<MDB_cursor> cursor_;
  int64_t size_ = 0;
  int64_t cursor_index_ = -1;  // -1 while the cursor points nowhere.
  StoreEntry entry_;           // At the cursor.
};

// LMDB cannot seek to the n-th key, so this remembers where in the map each entry lies. The
// kernel's read-ahead is off, as it would fetch neighbours that are not wanted next.
class IndexedLmdbStore : public Store {
 public:
  IndexedLmdbStore(const StoreOrigin& origin, const std::string& file)
      : walker_(origin, file, MDB_NORDAHEAD) {}

  int64_t size() const override { return walker_.size(); }

  StoreEntry At(int64_t index) override {
    if (index > 0) entries_.reserve(size());  // Opening asks only for entry 0.
    while (std::ssize(entries_) <= index) entries_.push_back(walker_.At(std::ssize(entries_)));
    FetchIfLarge(entries_[index].value);
    return entries_[index];
  }

 private:
  // One request to the disk instead of a fault per page. For a few pages it is not worth the call.
  static void FetchIfLarge(std::string_view value) {
    static const auto page_bytes = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    if (value.size() < 4 * page_bytes) return;
    const size_t offset = reinterpret_cast<uintptr_t>(value.data()) % page_bytes;
    madvise(const_cast<char*>(value.data()) - offset, value.size() + offset, MADV_WILLNEED);
  }

  LmdbStore walker_;
  std::vector<StoreEntry> entries_;  // They stay valid for as long as the transaction.
};

}  // namespace

std::unique_ptr<Store> OpenLmdbStore(const StoreOrigin& origin, const std::string& file,
                                     Access access) {
  if (access == Access::kRandom) return std::make_unique<IndexedLmdbStore>(origin, file);
  return std::make_unique<LmdbStore>(origin, file, /*extra_flags=*/0);
}

}  // namespace doppio
