#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"

namespace doppio {

// Where a store lies and who asked for it.
struct StoreOrigin {
  std::string path;
  std::optional<LayerOrigin> layer;  // The command-line tools have no layer.

  // An error whose cause is `store "FULL PATH" PROBLEM`.
  Error Fault(std::string_view problem, std::string_view fix) const;
};

enum class Backend : uint8_t { kLmdb, kLevelDb };

// Parses "lmdb" or "leveldb". `where` is the argument that gave the name. Throws Error.
Backend ParseBackend(std::string_view name, std::string_view where);
std::string_view NameOf(Backend backend);

// The kind of store in `folder`, if it holds one.
std::optional<Backend> BackendIn(const std::string& folder);

// How a store will be read. Both modes allow any order, but each is fast only for its own.
enum class Access : uint8_t { kInOrder, kRandom };

struct StoreEntry {
  std::string_view key;
  std::string_view value;
};

// Read-only entries, numbered in the bytewise order of their keys. Use from one thread at a time;
// any number of Store objects may be open on the same files.
class Store {
 public:
  virtual ~Store() = default;

  virtual int64_t size() const = 0;
  // Returns the entry at `index`, which is valid until the next call. Requires: 0 <= index <
  // size(). Throws Error if the store is damaged.
  virtual StoreEntry At(int64_t index) = 0;
  // Whether the store is mapped into memory. Its entries are then valid as long as the store, any
  // thread may read them, and At does not wait for the bytes of a large value.
  virtual bool is_mapped() const = 0;
};

// Opens a store's folder or an LMDB's data file, telling the back end from what it finds there.
// Takes no lock and writes nothing, so nothing else may write to it meanwhile. Throws Error.
std::unique_ptr<Store> OpenStore(const StoreOrigin& given, Access access);

}  // namespace doppio
