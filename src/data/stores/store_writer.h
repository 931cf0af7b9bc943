#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "data/stores/store.h"

namespace doppio {

class StoreSink;

// Only a folder that holds a store and nothing else, or nothing at all, is ever replaced.
enum class IfExists : uint8_t { kRefuse, kReplace };

// Builds a new store under a temporary name beside its path, so that a store is whole or absent.
// Destroying the writer before Finish leaves nothing behind. Every method throws Error.
class StoreWriter {
 public:
  // Creates the folders above `path`.
  StoreWriter(const std::string& path, Backend backend, IfExists if_exists = IfExists::kRefuse);
  StoreWriter(const StoreWriter&) = delete;
  StoreWriter& operator=(const StoreWriter&) = delete;
  ~StoreWriter();

  // Requires: keys arrive in rising bytewise order.
  void Append(std::string key, std::string value);
  // Syncs the store to disk. Nothing may be appended afterwards. Whoever writes several stores
  // closes all before finishing any, so that a full disk leaves none.
  void Close();
  // Closes the store and gives it its name.
  void Finish();

 private:
  // A fresh folder beside a store's path, removed with all it holds.
  class ScratchFolder {
   public:
    explicit ScratchFolder(const StoreOrigin& origin);
    ScratchFolder(const ScratchFolder&) = delete;
    ScratchFolder& operator=(const ScratchFolder&) = delete;
    ~ScratchFolder();

    // The new store lies one level down, since the scratch folder itself is private to its owner.
    std::filesystem::path NewStore() const { return path_ / "store"; }
    std::filesystem::path OldStore() const { return path_ / "replaced"; }

   private:
    std::filesystem::path path_;
  };

  StoreSink& Sink();

  StoreOrigin origin_;
  Backend backend_;
  IfExists if_exists_;
  ScratchFolder scratch_;
  std::unique_ptr<StoreSink> sink_;
  bool closed_ = false;
};

}  // namespace doppio
