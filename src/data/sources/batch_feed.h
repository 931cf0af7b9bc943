#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/buffer.h"
#include "base/error.h"
#include "base/fork.h"
#include "data/sources/prefetcher.h"
#include "data/sources/record_source.h"

namespace doppio {

struct FeedOptions {
  LayerOrigin layer;  // For messages.
  int64_t batch_size = 1;
  int prefetch = 4;  // Batches read ahead.
  int threads = 1;   // The most that may decode.
};

// Which batches of the endless stream of epochs one rank reads. From `position` on the stream is
// cut into rounds of `round_batches` batches; the rank reads `count` of each, from `first` on.
struct FeedSchedule {
  int64_t position = 0;  // In records.
  int64_t round_batches = 1;
  int64_t first = 0;
  int64_t count = 1;   // If it is 0, Next must not be called.
  int64_t serial = 0;  // The batches that all ranks have consumed before `position`.
  // No other rank reads this source, so the rank's batches follow each other in it.
  bool own_source = false;
};

// One data layer's records, read ahead by threads that sleep when they have enough. What a batch
// holds depends on the schedule alone. Use from one thread. A fork reads on from the same batch.
class BatchFeed {
 public:
  // Requires: batch_size and threads are positive, and prefetch is not negative.
  BatchFeed(std::unique_ptr<RecordSource> source, FeedOptions options);
  BatchFeed(const BatchFeed&) = delete;
  BatchFeed& operator=(const BatchFeed&) = delete;

  // Returns the source. Once the feed has started, only the source's traits() may be used.
  RecordSource& source() { return *source_; }

  // Drops whatever was read ahead and starts on `schedule`. Throws Error.
  void Start(const FeedSchedule& schedule);
  // The schedule's next batch, valid until the next call of Next or Start. Throws Error if one of
  // its records is bad; a bad record that was only read ahead raises nothing.
  const BatchMemory& Next();

 private:
  // Starts threads that read from the batch that Next returns next.
  void ReadAhead();
  // Begins to read a part of a batch, and announces a later one. Parts are numbered over all of the
  // rank's batches.
  RecordSource::Work BeginPart(int64_t part, Batch batch);
  // Fills `samples_` with those of a part.
  void ListSamples(int64_t part);

  const std::unique_ptr<RecordSource> source_;
  const FeedOptions options_;
  std::vector<BatchMemory> slots_;
  std::vector<Sample> samples_;  // The samples of the prefetcher's part that is being begun.
  FeedSchedule schedule_;
  int64_t taken_ = 0;                    // The batches of the schedule that Next has returned.
  ProcessOwned<Prefetcher> prefetcher_;  // Declared last, so that its threads end first.
};

// `source` with "%#" replaced by the rank and "%*" by the number of ranks.
std::string SourceForRank(const std::string& source, int rank, int ranks);
// Whether each rank has a store of its own.
bool IsPerRankSource(const std::string& source);

}  // namespace doppio
