#include "data/stores/store_index.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace doppio {
namespace {

class IndexedStore : public Store {
 public:
  IndexedStore(std::unique_ptr<StoreCursor> cursor, int64_t size, std::shared_ptr<KeyIndex> index)
      : cursor_(std::move(cursor)), size_(size), index_(std::move(index)) {}

  int64_t size() const override { return size_; }
  bool is_mapped() const override { return cursor_->is_mapped(); }

  StoreEntry At(int64_t wanted) override {
    int64_t position = std::exchange(position_, kNowhere);  // In case the cursor throws.
    if (index_->size() == 0) index_->Add(cursor_->Seek("").key);
    const KeyIndex::Mark mark = index_->MarkFor(wanted);
    if (position == kNowhere || position > wanted || position + 1 < mark.entry) {
      entry_ = cursor_->Seek(mark.key);
      position = mark.entry;
    }
    // A look at the last records must not read the whole store.
    if (const int64_t later = size_ - 1 - wanted; later < kTail && wanted - position > kTail) {
      if (const std::optional<StoreEntry> entry = cursor_->SeekFromEnd(later)) {
        entry_ = *entry;
        position = wanted;
      }
    }
    while (position < wanted) {
      entry_ = cursor_->Next();
      if (++position == index_->size()) index_->Add(entry_.key);
    }
    position_ = position;
    cursor_->WillRead(entry_.value);
    return entry_;
  }

 private:
  static constexpr int64_t kNowhere = -1;
  static constexpr int64_t kTail = 1024;

  std::unique_ptr<StoreCursor> cursor_;
  int64_t size_;
  std::shared_ptr<KeyIndex> index_;
  int64_t position_ = kNowhere;  // The number of the entry that the cursor is on.
  StoreEntry entry_;
};

}  // namespace

// Reserved pages cost nothing until they are used, and growing would for a while hold two copies.
KeyIndex::KeyIndex(size_t max_bytes) : max_bytes_(max_bytes) { keys_.reserve(max_bytes); }

void KeyIndex::Add(std::string_view key) {
  if (size_++ % stride_ == 0) {
    const size_t shared = std::ranges::mismatch(key, last_key_).in1 - key.begin();
    keys_ += key.substr(0, shared + 1);
    ends_.push_back(keys_.size());
    if (ends_.size() > 1 && keys_.size() + ends_.size() * sizeof(uint32_t) > max_bytes_) {
      DoubleStride();
    }
  }
  if (size_ % stride_ == 0) last_key_ = key;
}

KeyIndex::Mark KeyIndex::MarkFor(int64_t entry) const {
  const int64_t mark = std::min(entry, size_ - 1) / stride_;
  return {mark * stride_, KeyOf(mark)};
}

std::string_view KeyIndex::KeyOf(size_t mark) const {
  const size_t begin = mark == 0 ? 0 : ends_[mark - 1];
  return std::string_view(keys_).substr(begin, ends_[mark] - begin);
}

void KeyIndex::DoubleStride() {
  size_t kept = 1;
  for (size_t mark = 2; mark < ends_.size(); mark += 2, ++kept) {
    const std::string_view key = KeyOf(mark);
    std::memmove(&keys_[ends_[kept - 1]], key.data(), key.size());
    ends_[kept] = ends_[kept - 1] + key.size();
  }
  ends_.resize(kept);
  keys_.resize(ends_.back());
  stride_ *= 2;
}

std::unique_ptr<Store> MakeIndexedStore(std::unique_ptr<StoreCursor> cursor, int64_t size,
                                        std::shared_ptr<KeyIndex> index) {
  return std::make_unique<IndexedStore>(std::move(cursor), size, std::move(index));
}

}  // namespace doppio
