#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "base/error.h"
#include "base/random.h"
#include "base/shape.h"

namespace doppio {

struct FeedOptions {
  LayerOrigin layer;   // For messages.
  std::string source;  // The store's path.
  int64_t batch_size = 1;
  bool shuffle = false;
  RandomStream random{0};  // With the epoch's number, it draws that epoch's order.
  int prefetch = 4;        // Batches read ahead.
};

// Which batches of the endless stream of epochs one rank reads. From `position` on the stream is
// cut into rounds of `round_batches` batches; the rank reads `count` of each, from `first` on.
struct FeedSchedule {
  int64_t position = 0;  // In records.
  int64_t round_batches = 1;
  int64_t first = 0;
  int64_t count = 1;  // May be 0; then Next must not be called.
};

// Records as they are stored. Cropping, mirroring and scaling are an op of the Plan.
struct Batch {
  const uint8_t* pixels = nullptr;  // batch_size x channels x height x width
  const float* labels = nullptr;    // batch_size
};

// One data layer's records, read ahead by a thread that sleeps when it has enough.
// Use from one thread.
class BatchFeed {
 public:
  // Opens the store and reads its first record. Throws Error.
  explicit BatchFeed(FeedOptions options);
  ~BatchFeed();

  // Channels x height x width.
  const Shape& record_shape() const;
  int64_t record_count() const;

  // Drops whatever was read ahead and starts on `schedule`.
  void Start(const FeedSchedule& schedule);
  // The schedule's next batch, valid until the next call of Next or Start. Throws Error if one of
  // its records is bad; a bad record that was only read ahead raises nothing.
  Batch Next();

 private:
  class Reader;
  std::unique_ptr<Reader> reader_;
};

// `source` with "%#" replaced by the rank and "%*" by the number of ranks.
std::string SourceForRank(const std::string& source, int rank, int ranks);
// Whether each rank has a store of its own.
bool IsPerRankSource(const std::string& source);

}  // namespace doppio
