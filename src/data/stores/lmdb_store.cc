#include "data/stores/lmdb_store.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csetjmp>
#include <filesystem>
#include <optional>
#include <system_error>
#include <utility>

#include "data/stores/lmdb_free_pages.h"
#include "data/stores/lmdb_handles.h"
#include "data/stores/store_index.h"

namespace doppio {
namespace {

// A key index of this size marks every 32nd of 10 million records. A step between marks costs
// little, and mostly stays within a page.
constexpr size_t kLmdbIndexBytes = size_t{4} << 20;

constexpr std::string_view kCopyLmdbAgain = "copy or convert the store again";

std::string_view View(const MDB_val& bytes) {
  return {static_cast<const char*>(bytes.mv_data), bytes.mv_size};
}

// Stepping over an entry reads its key's page but not a large value's. For random access the
// kernel's read-ahead is off, as it would fetch neighbours that are not wanted next.
class LmdbCursor : public StoreCursor {
 public:
  LmdbCursor(StoreOrigin origin, const std::string& file, Access access)
      : origin_(std::move(origin)), read_ahead_(access == Access::kInOrder) {
    Map(file);
    OpenCursor();
  }

  int64_t size() const { return size_; }
  bool is_mapped() const override { return true; }

  StoreEntry Seek(std::string_view key) override {
    return Move(key.empty() ? MDB_FIRST : MDB_SET_RANGE, key);
  }
  StoreEntry Next() override { return Move(MDB_NEXT, {}); }
  std::optional<StoreEntry> SeekFromEnd(int64_t later) override {
    StoreEntry entry = Move(MDB_LAST, {});
    for (; later > 0; --later) entry = Move(MDB_PREV, {});
    return entry;
  }

  // Makes one request to the disk instead of a fault per page. For a few pages that is not worth a
  // system call.
  void WillRead(std::string_view value) override {
    static const auto page_bytes = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    if (read_ahead_ || value.size() < 4 * page_bytes) return;
    const size_t offset = reinterpret_cast<uintptr_t>(value.data()) % page_bytes;
    madvise(const_cast<char*>(value.data()) - offset, value.size() + offset, MADV_WILLNEED);
  }

 private:
  void Map(const std::string& file) {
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
    Check(mdb_env_open(env, file.c_str(), kFlags | (read_ahead_ ? 0 : MDB_NORDAHEAD), 0));
    ExpectWhole(file, file_bytes);
  }

  // Touching a mapped page that the file lacks would raise SIGBUS.
  void ExpectWhole(const std::string& file, uintmax_t file_bytes) const {
    MDB_envinfo info{};
    MDB_stat stat{};
    Check(mdb_env_info(env_.get(), &info));
    Check(mdb_env_stat(env_.get(), &stat));
    const uintmax_t used_bytes = (info.me_last_pgno + 1) * stat.ms_psize;
    if (file_bytes < used_bytes &&
        !LacksOnlyFreePages(file, file_bytes, stat.ms_psize, info.me_last_pgno)) {
      throw origin_.Fault(
          fmt::format("is cut short: its data file has {} of {} bytes", file_bytes, used_bytes),
          kCopyLmdbAgain);
    }
  }

  void OpenCursor() {
    MDB_txn* txn = nullptr;
    Check(mdb_txn_begin(env_.get(), nullptr, MDB_RDONLY, &txn));
    txn_.reset(txn);
    MDB_dbi table = 0;
    Check(mdb_dbi_open(txn, nullptr, 0, &table));
    unsigned flags = 0;
    Check(mdb_dbi_flags(txn, table, &flags));
    if (flags != 0) {
      throw origin_.Fault("has duplicate, integer or reversed keys",
                          "write it with LMDB's default options and a key of text for each record");
    }
    MDB_stat stat{};
    Check(mdb_stat(txn, table, &stat));
    size_ = static_cast<int64_t>(stat.ms_entries);
    MDB_cursor* cursor = nullptr;
    Check(mdb_cursor_open(txn, table, &cursor));
    cursor_.reset(cursor);
    Check(mdb_env_set_userctx(env_.get(), this));
    Check(mdb_env_set_assert(env_.get(), Escape));
  }

  StoreEntry Move(MDB_cursor_op step, std::string_view target) {
    MDB_val key{target.size(), const_cast<char*>(target.data())};
    MDB_val value{};
    const int status = Get(key, value, step);
    if (status != MDB_SUCCESS) mdb_cursor_renew(txn_.get(), cursor_.get());  // Leaves the bad page.
    Check(status);
    return {.key = View(key), .value = View(value)};
  }

  // LMDB aborts at a page of zeros, such as a copy that reserved its space leaves when it breaks
  // off. A jump is the only way out of its assertion.
  // NOLINTBEGIN(modernize-avoid-setjmp-longjmp)
  int Get(MDB_val& key, MDB_val& value, MDB_cursor_op step) {
    if (setjmp(escape_) != 0) return MDB_CORRUPTED;
    const int status = mdb_cursor_get(cursor_.get(), &key, &value, step);
    // Built without assertions, it finds an empty key on such a page, which no store can hold.
    return status == MDB_SUCCESS && key.mv_size == 0 ? MDB_CORRUPTED : status;
  }
  static void Escape(MDB_env* env, const char* /*assertion*/) {
    std::longjmp(static_cast<LmdbCursor*>(mdb_env_get_userctx(env))->escape_, 1);
  }
  // NOLINTEND(modernize-avoid-setjmp-longjmp)

  // LMDB's own codes are negative; the others are errno's.
  void Check(int status) const {
    if (status == MDB_SUCCESS) return;
    if (status > 0) {
      throw origin_.Fault(fmt::format("cannot be read: {}", mdb_strerror(status)),
                          "check the permissions of its data file, and any limit on memory");
    }
    throw origin_.Fault(fmt::format("is damaged, or is not an LMDB ({})", mdb_strerror(status)),
                        fmt::format("check the path, or {}", kCopyLmdbAgain));
  }

  StoreOrigin origin_;
  bool read_ahead_;
  LmdbHandle<MDB_env> env_;
  LmdbHandle<MDB_txn> txn_;
  LmdbHandle<MDB_cursor> cursor_;
  int64_t size_ = 0;
  std::jmp_buf escape_{};
};

}  // namespace

std::unique_ptr<Store> OpenLmdbStore(const StoreOrigin& origin, const std::string& file,
                                     Access access) {
  auto cursor = std::make_unique<LmdbCursor>(origin, file, access);
  const int64_t size = cursor->size();
  return MakeIndexedStore(std::move(cursor), size, std::make_shared<KeyIndex>(kLmdbIndexBytes));
}

}  // namespace doppio
