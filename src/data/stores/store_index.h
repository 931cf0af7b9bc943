#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/stores/store.h"

// LMDB and LevelDB find an entry by its key, not by its number. This bridges the two.
namespace doppio {

// Walks over a store's entries in key order. Throws Error where it expects an entry and finds none.
class StoreCursor {
 public:
  virtual ~StoreCursor() = default;

  // Seek, Next and SeekFromEnd return the entry that they move to, which is valid until the next
  // call. Seek moves to the first entry whose key is not less than `key`, which may be empty.
  virtual StoreEntry Seek(std::string_view key) = 0;
  virtual StoreEntry Next() = 0;
  // Moves to the entry that has `later` others after it. Returns nullopt if this cursor cannot go
  // backwards.
  virtual std::optional<StoreEntry> SeekFromEnd(int64_t /*later*/) { return std::nullopt; }

  // Says that all of this value is about to be read.
  virtual void WillRead(std::string_view /*value*/) {}
  // Whether entries stay valid as long as the cursor.
  virtual bool is_mapped() const { return false; }
};

// Remembers how to seek to every `stride`-th entry, in bounded memory: when that is full, it
// forgets every other mark and doubles the stride. A mark is the shortest start of a key that
// tells it from the one before. For Caffe's keys that is eight bytes, and twelve with its offset.
class KeyIndex {
 public:
  struct Mark {
    int64_t entry;
    std::string_view key;  // Valid until the next Add.
  };

  explicit KeyIndex(size_t max_bytes);

  // How many keys it has seen.
  int64_t size() const { return size_; }
  // Requires: keys arrive in rising bytewise order.
  void Add(std::string_view key);
  // The last mark at or before `entry`. Requires: size() > 0.
  Mark MarkFor(int64_t entry) const;

 private:
  std::string_view KeyOf(size_t mark) const;
  void DoubleStride();

  size_t max_bytes_;
  int64_t size_ = 0;
  int64_t stride_ = 1;
  std::string last_key_;
  std::string keys_;            // The keys of all marks, concatenated.
  std::vector<uint32_t> ends_;  // Where each mark's key ends in `keys_`.
};

// A store of `size` entries. `index` grows as the cursor first reaches each key; once it has seen
// them all it is only read, and may be shared.
std::unique_ptr<Store> MakeIndexedStore(std::unique_ptr<StoreCursor> cursor, int64_t size,
                                        std::shared_ptr<KeyIndex> index);

}  // namespace doppio
