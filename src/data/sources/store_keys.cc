#include "data/sources/store_keys.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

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

std::optional<ListedKey> ParseKey(const std::string& key) {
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

// Whether the two files have the same stem, or the same digits, as "image_17" and "mask_17" do.
bool AreNamedAlike(const ListedKey& left, const ListedKey& right) {
  const std::string digits = DigitsOf(left.stem);
  return left.stem == right.stem || (!digits.empty() && digits == DigitsOf(right.stem));
}

// The records whose stems differ from those of the records paired with them. Each entry is the hash
// of a stem and the record's number.
struct UnlikeRecords {
  std::vector<std::pair<size_t, int64_t>> left;
  std::vector<std::pair<size_t, int64_t>> right;
};

// Returns the first record of `left` whose stem occurs elsewhere in `right`, if at least half of
// the `unlike` records are displaced so. If those two records have the same content, they are the
// same file, paired anew on purpose, and the result is nullopt.
std::optional<int64_t> FirstDisplaced(UnlikeRecords unlike, RecordSource& left,
                                      RecordSource& right) {
  std::ranges::sort(unlike.right);
  std::optional<std::pair<int64_t, int64_t>> first;
  size_t displaced = 0;
  for (const auto& [stem, record] : unlike.left) {
    const auto namesakes =
        std::ranges::equal_range(unlike.right, stem, {}, &std::pair<size_t, int64_t>::first);
    if (namesakes.empty()) continue;
    if (!first) first.emplace(record, namesakes[0].second);
    ++displaced;
  }
  if (!first || 2 * displaced < unlike.left.size()) return std::nullopt;
  if (left.ReadStored(first->first) == right.ReadStored(first->second)) return std::nullopt;
  return first->first;
}

}  // namespace

std::optional<int64_t> ShardCountOf(Store& store) {
  if (store.size() < 3) return std::nullopt;  // Two keys cannot tell a shard from a gap.
  const std::optional<ListedKey> first = ParseKey(std::string(store.At(0).key));
  int64_t shards = 0;
  for (int64_t record = 1; record < std::min(kLeadingKeys, store.size()); ++record) {
    const std::optional<ListedKey> key = ParseKey(std::string(store.At(record).key));
    if (!first || !key) return std::nullopt;
    shards = std::gcd(shards, key->position - first->position);
  }
  return shards > 0 ? std::optional(shards) : std::nullopt;
}

std::optional<Mispairing> FindMispairing(RecordSource& left, RecordSource& right) {
  const auto at = [&](Mispairing::Cause cause, int64_t record) {
    return Mispairing{cause, record, left.KeyOf(record), right.KeyOf(record)};
  };
  UnlikeRecords unlike;
  for (int64_t record = 0; record < left.traits().records; ++record) {
    const std::optional<ListedKey> one = ParseKey(left.KeyOf(record));
    const std::optional<ListedKey> other = ParseKey(right.KeyOf(record));
    if (!one || !other) return std::nullopt;
    if (one->position != other->position && !AreNamedAlike(*one, *other)) {
      return at(Mispairing::Cause::kSkippedImages, record);
    }
    if (one->stem != other->stem) {
      unlike.left.emplace_back(std::hash<std::string>()(one->stem), record);
      unlike.right.emplace_back(std::hash<std::string>()(other->stem), record);
    }
    NoteProgress();
  }
  const std::optional<int64_t> displaced = FirstDisplaced(std::move(unlike), left, right);
  if (!displaced) return std::nullopt;
  return at(Mispairing::Cause::kAnotherOrder, *displaced);
}

}  // namespace doppio
