#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "data/sources/record_source.h"
#include "data/stores/store.h"

// What a store's keys tell of its making. The keys of convert_imageset, Caffe's too, are an image's
// position in the list and its name, so a gap in the positions is an image that went elsewhere or
// was skipped. Other keys tell nothing. The functions in this file throw Error for a damaged store.
namespace doppio {

// Returns the number of shards over which the list's images were distributed, if the keys tell it.
std::optional<int64_t> ShardCountOf(Store& store);

// A place where two sources that are read side by side hold records that do not belong together.
struct Mispairing {
  enum class Cause : uint8_t { kSkippedImages, kAnotherOrder };

  Cause cause = Cause::kSkippedImages;
  int64_t record = 0;
  std::string left_key;
  std::string right_key;
};

// Returns a place where the keys of two sources disagree, if there is any. It walks over all keys.
// Requires: the sources have equally many records.
std::optional<Mispairing> FindMispairing(RecordSource& left, RecordSource& right);

}  // namespace doppio
