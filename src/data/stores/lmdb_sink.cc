#include <string>
#include <utility>
#include <vector>

#include "data/stores/lmdb_handles.h"
#include "data/stores/store_sink.h"

namespace doppio {
namespace {

constexpr size_t kTransactionBytes = size_t{4} << 20;

class LmdbSink : public StoreSink {
 public:
  LmdbSink(StoreOrigin origin, const std::string& folder) : origin_(std::move(origin)) {
    MDB_env* env = nullptr;
    Check(mdb_env_create(&env));
    env_.reset(env);
    Check(mdb_env_set_mapsize(env, map_bytes_));
    // Nobody else knows the folder, so it needs no lock and only one sync, at the end.
    Check(mdb_env_open(env, folder.c_str(), MDB_NOLOCK | MDB_NOSYNC, 0666));
  }

  void Append(std::string key, std::string value) override {
    pending_bytes_ += key.size() + value.size();
    pending_.emplace_back(std::move(key), std::move(value));
    if (pending_bytes_ >= kTransactionBytes) CommitPending();
  }

  void Sync() override {
    CommitPending();
    Check(mdb_env_sync(env_.get(), /*force=*/1));
  }

 private:
  void CommitPending() {
    int status = TryCommitPending();
    while (status == MDB_MAP_FULL) {
      map_bytes_ *= 2;
      Check(mdb_env_set_mapsize(env_.get(), map_bytes_));
      status = TryCommitPending();
    }
    Check(status);
    pending_.clear();
    pending_bytes_ = 0;
  }

  // Returns LMDB's status.
  int TryCommitPending() {
    MDB_txn* txn = nullptr;
    Check(mdb_txn_begin(env_.get(), nullptr, 0, &txn));
    LmdbHandle<MDB_txn> owner(txn);
    MDB_dbi table = 0;
    Check(mdb_dbi_open(txn, nullptr, 0, &table));
    for (auto& [key, value] : pending_) {
      MDB_val key_bytes{key.size(), key.data()};
      MDB_val value_bytes{value.size(), value.data()};
      const int status = mdb_put(txn, table, &key_bytes, &value_bytes, MDB_APPEND);
      if (status != MDB_SUCCESS) return status;
    }
    return mdb_txn_commit(owner.release());
  }

  void Check(int status) const {
    if (status != MDB_SUCCESS) throw WriteFault(origin_, mdb_strerror(status));
  }

  StoreOrigin origin_;
  LmdbHandle<MDB_env> env_;
  size_t map_bytes_ = size_t{1} << 20;  // Doubled whenever it is full.
  // Kept until committed, as a transaction that outgrows the map has to start again.
  std::vector<std::pair<std::string, std::string>> pending_;
  size_t pending_bytes_ = 0;
};

}  // namespace

std::unique_ptr<StoreSink> MakeLmdbSink(const StoreOrigin& origin, const std::string& folder) {
  return std::make_unique<LmdbSink>(origin, folder);
}

}  // namespace doppio
