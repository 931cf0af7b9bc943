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
  std::optional<LayerOrigin> layer;  // None in the tools.

  // An error whose cause is `store "FULL PATH" PROBLEM`.
  Error Fault(std::string_view problem, std::string_view fix) const;
};

// How a store will be read. Either allows any order, but is only fast in its own.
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
  // Valid until the next call. Requires: 0 <= index < size(). Throws Error if the store is damaged.
  virtual StoreEntry At(int64_t index) = 0;
};

// Opens a store's folder or its data file, telling the back end from what it finds there. Takes no
// lock and writes nothing. Throws Error.
std::unique_ptr<Store> OpenStore(const StoreOrigin& origin, Access access);

// Throws Error unless `backend` names a supported one. `where` is the argument that gave it.
void ExpectSupportedBackend(std::string_view backend, std::string_view where);

}  // namespace doppio
