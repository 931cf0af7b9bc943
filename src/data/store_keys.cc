#include "data/store_keys.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <functional>
#include <numeric>
#include <string_view>

#include "base/progress.h"

namespace doppio {
namespace {

constexpr int64_t kLeadingKeys = 64;
constexpr int64_t kPositionDigits = 8;
// A greater number is some other id, since a list's lines are counted in 32 bits.
constexpr int64_t kMostPosition = int64_t{1} << 31;

struct ListedKey {
  int64_t position = 0;
  std::string stem;  // The file's name without folder and extension, which a mask often shares.
};

std::optional<ListedKey> ListedKeyAt(Store& store, int64_t record) {
  const std::string_view key = store.At(record).key;
  ListedKey listed;
  const char* const end = key.data() + key.size();
  const auto [stop, error] = std::from_chars(key.data(), end, listed.position);
  if (error != std::errc() || stop - key.data() < kPositionDigits || stop == end || *stop != '_' ||
      listed.position < 0 || listed.position > kMostPosition) {
    return std::nullopt;
  }
  listed.stem = std::filesystem::path(stop + 1, end).stem();
  return listed;
}

std::string DigitsOf(std::string name) {
  std::erase_if(name, [](char c) { return c < '0' || c > '9'; });
  return name;
}

// Whether the names are the same, or differ only as "image_17" and "mask_17" do.
bool AreNamedAlike(const ListedKey& left, const ListedKey& right) {
  const std::string digits = DigitsOf(left.stem);
  return left.stem == right.stem || (!digits.empty() && digits == DigitsOf(right.stem));
}

bool HasNoGaps(Store& store) {
  const std::optional<ListedKey> first = ListedKeyAt(store, 0);
  const std::optional<ListedKey> last = ListedKeyAt(store, store.size() - 1);
  return first && last &&
         last->position - first->position == (store.size() - 1) * ShardCountOf(store).value_or(1);
}

bool StartAlike(Store& left, Store& right) {
  for (int64_t record = 0; record < std::min(kLeadingKeys, left.size()); ++record) {
    const std::optional<ListedKey> one = ListedKeyAt(left, record);
    const std::optional<ListedKey> other = ListedKeyAt(right, record);
    if (!one || !other || one->position != other->position || !AreNamedAlike(*one, *other)) {
      return false;
    }
  }
  return true;
}

}  // namespace

std::optional<int64_t> ShardCountOf(Store& store) {
  if (store.size() < 3) return std::nullopt;  // A single step may be a gap.
  const std::optional<ListedKey> first = ListedKeyAt(store, 0);
  int64_t shards = 0;
  for (int64_t record = 1; record < std::min(kLeadingKeys, store.size()); ++record) {
    const std::optional<ListedKey> key = ListedKeyAt(store, record);
    if (!first || !key) return std::nullopt;
    shards = std::gcd(shards, key->position - first->position);
  }
  return shards > 0 ? std::optional(shards) : std::nullopt;
}

std::optional<Mispairing> FindMispairing(Store& left, Store& right) {
  if (StartAlike(left, right) && HasNoGaps(left) && HasNoGaps(right)) return std::nullopt;
  const auto at = [&](Mispairing::Cause cause, int64_t record) {
    return Mispairing{cause, record, std::string(left.At(record).key),
                      std::string(right.At(record).key)};
  };
  std::optional<int64_t> first_unlike;
  size_t balance = 0;  // It returns to 0 if both have the same names, in whatever order.
  for (int64_t record = 0; record < left.size(); ++record) {
    const std::optional<ListedKey> one = ListedKeyAt(left, record);
    const std::optional<ListedKey> other = ListedKeyAt(right, record);
    if (!one || !other) return std::nullopt;
    if (one->position != other->position && !AreNamedAlike(*one, *other)) {
      return at(Mispairing::Cause::kSkippedImages, record);
    }
    if (!first_unlike && one->stem != other->stem) first_unlike = record;
    balance += std::hash<std::string>()(one->stem) - std::hash<std::string>()(other->stem);
    NoteProgress();
  }
  if (!first_unlike || balance != 0) return std::nullopt;
  return at(Mispairing::Cause::kAnotherOrder, *first_unlike);
}

}  // namespace doppio
