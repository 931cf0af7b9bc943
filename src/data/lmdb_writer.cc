#include "data/lmdb_writer.h"

#include <fmt/core.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "data/lmdb_handles.h"
#include "format/atomic_file.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;

constexpr size_t kTransactionBytes = size_t{4} << 20;

Error WriteFault(const StoreOrigin& origin, int status) {
  return origin.Fault(fmt::format("cannot be written: {}", mdb_strerror(status)),
                      "check the free space and the permissions of its folder");
}

StoreOrigin PrepareNewStore(std::string path) {
  while (path.size() > 1 && path.back() == '/') path.pop_back();
  if (path.empty()) throw Error("", "the store's path is empty", "name a folder to create");
  StoreOrigin origin{.path = path};
  std::error_code ignored;
  if (fs::exists(fs::symlink_status(path, ignored))) {
    throw origin.Fault("already exists", "remove it first, or choose another path");
  }
  PrepareOutputPath(path, "");
  return origin;
}

}  // namespace

LmdbWriter::ScratchFolder::ScratchFolder(const std::string& path) {
  std::string pattern = path + ".partial-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) {
    const int status = errno;
    throw WriteFault({.path = path}, status);
  }
  path_ = pattern;
}

LmdbWriter::ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

LmdbWriter::LmdbWriter(const std::string& path)
    : origin_(PrepareNewStore(path)), scratch_(origin_.path), env_(nullptr, mdb_env_close) {
  std::error_code error;
  fs::create_directory(scratch_.StorePath(), error);
  Check(error.value());
  MDB_env* env = nullptr;
  Check(mdb_env_create(&env));
  env_.reset(env);
  Check(mdb_env_set_mapsize(env, map_bytes_));
  // Nobody else knows the temporary name, so it needs no lock and only one sync, at the end.
  Check(mdb_env_open(env, scratch_.StorePath().c_str(), MDB_NOLOCK | MDB_NOSYNC, 0666));
}

void LmdbWriter::Append(std::string key, std::string value) {
  pending_bytes_ += key.size() + value.size();
  pending_.emplace_back(std::move(key), std::move(value));
  if (pending_bytes_ >= kTransactionBytes) CommitPending();
}

void LmdbWriter::Finish() {
  CommitPending();
  Check(mdb_env_sync(env_.get(), /*force=*/1));
  env_.reset();
  // A rename never replaces a folder that holds files, so a store made meanwhile is safe too.
  std::error_code error;
  fs::rename(scratch_.StorePath(), origin_.path, error);
  Check(error.value());
}

void LmdbWriter::CommitPending() {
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

int LmdbWriter::TryCommitPending() {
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

void LmdbWriter::Check(int status) const {
  if (status != MDB_SUCCESS) throw WriteFault(origin_, status);
}

}  // namespace doppio
