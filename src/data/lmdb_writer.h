#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "data/store.h"

struct MDB_env;

namespace doppio {

// Builds a new LMDB under a temporary name beside its path, so that a store is whole or absent.
// Destroying the writer before Finish leaves nothing behind. Every method throws Error.
class LmdbWriter {
 public:
  // Creates the folders above `path`. Refuses a path that exists.
  explicit LmdbWriter(const std::string& path);

  // Requires: keys arrive in rising bytewise order.
  void Append(std::string key, std::string value);
  // Syncs the store to disk and gives it its name. Nothing may be appended afterwards.
  void Finish();

 private:
  // A fresh folder beside `path`, removed with all it holds.
  class ScratchFolder {
   public:
    explicit ScratchFolder(const std::string& path);
    ScratchFolder(const ScratchFolder&) = delete;
    ScratchFolder& operator=(const ScratchFolder&) = delete;
    ~ScratchFolder();

    // One level down, since the folder itself is private to its owner.
    std::filesystem::path StorePath() const { return path_ / "store"; }

   private:
    std::filesystem::path path_;
  };

  void CommitPending();
  // Returns LMDB's status.
  int TryCommitPending();
  void Check(int status) const;

  StoreOrigin origin_;
  ScratchFolder scratch_;
  std::unique_ptr<MDB_env, void (*)(MDB_env*)> env_;
  size_t map_bytes_ = size_t{1} << 20;  // Doubled whenever it is full.
  // Kept until committed, as a transaction that outgrows the map has to start again.
  std::vector<std::pair<std::string, std::string>> pending_;
  size_t pending_bytes_ = 0;
};

}  // namespace doppio
