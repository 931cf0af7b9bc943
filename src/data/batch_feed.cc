#include "data/batch_feed.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <cstring>
#include <optional>
#include <utility>

#include "base/buffer.h"
#include "data/prefetcher.h"
#include "data/record_reader.h"
#include "data/sampler.h"

namespace doppio {
namespace {

// No job gets this far, and the arithmetic on positions cannot overflow below it.
constexpr int64_t kMaxPosition = int64_t{1} << 62;

FeedOptions Validated(FeedOptions options) {
  if (options.batch_size < 1) {
    throw options.layer.Fault(fmt::format("batch_size is {}", options.batch_size),
                              "set it to 1 or more");
  }
  if (options.prefetch < 0) {
    throw options.layer.Fault("prefetch is out of range", "set it to a small number, such as 4");
  }
  return options;
}

// How many batches of the whole stream lie before the rank's batch `number`.
int64_t BatchesBefore(const FeedSchedule& schedule, int64_t number) {
  const int64_t round = number / schedule.count;
  return round * schedule.round_batches + schedule.first + number % schedule.count;
}

}  // namespace

class BatchFeed::Reader {
 public:
  explicit Reader(FeedOptions options)
      : options_(Validated(std::move(options))),
        records_({.path = options_.source, .layer = options_.layer},
                 options_.shuffle ? Access::kRandom : Access::kInOrder),
        sampler_(records_.size(), options_.shuffle ? std::optional(options_.random) : std::nullopt),
        slots_(int64_t{options_.prefetch} + 1),
        record_bytes_(records_.shape().Count()),
        pixels_(Shape{slots_, options_.batch_size, record_bytes_}.Count()),
        labels_(Shape{slots_, options_.batch_size, sizeof(float)}.Count()) {}

  const RecordReader& records() const { return records_; }

  void Start(const FeedSchedule& schedule) {
    prefetcher_.reset();
    if (schedule.position < 0 || schedule.position > kMaxPosition) {
      throw options_.layer.Fault(fmt::format("cannot start at record {}", schedule.position),
                                 "resume from a solver state that is not damaged");
    }
    if (schedule.count == 0) return;
    prefetcher_ =
        std::make_unique<Prefetcher>(slots_, [this, schedule](int64_t number, int64_t slot) {
          Fill(schedule.position + BatchesBefore(schedule, number) * options_.batch_size, slot);
        });
  }

  Batch Next() {
    CHECK(prefetcher_) << "Next without a schedule that has batches";
    const int64_t slot = prefetcher_->Next();
    return {.pixels = PixelsOf(slot), .labels = LabelsOf(slot)};
  }

 private:
  uint8_t* PixelsOf(int64_t slot) const {
    return pixels_.As<uint8_t>().data() + slot * options_.batch_size * record_bytes_;
  }
  float* LabelsOf(int64_t slot) const {
    return labels_.As<float>().data() + slot * options_.batch_size;
  }

  void Fill(int64_t position, int64_t slot) {
    for (int64_t i = 0; i < options_.batch_size; ++i) {
      const Record record = records_.At(sampler_.RecordAt(position + i));
      std::memcpy(PixelsOf(slot) + i * record_bytes_, record.pixels.data(), record_bytes_);
      LabelsOf(slot)[i] = static_cast<float>(record.label);
    }
  }

  const FeedOptions options_;
  RecordReader records_;
  const Sampler sampler_;
  const int64_t slots_;
  const int64_t record_bytes_;
  Buffer pixels_;
  Buffer labels_;
  std::unique_ptr<Prefetcher> prefetcher_;  // Last, so that its thread ends first.
};

BatchFeed::BatchFeed(FeedOptions options) : reader_(std::make_unique<Reader>(std::move(options))) {}

BatchFeed::~BatchFeed() = default;

const Shape& BatchFeed::record_shape() const { return reader_->records().shape(); }

int64_t BatchFeed::record_count() const { return reader_->records().size(); }

void BatchFeed::Start(const FeedSchedule& schedule) { reader_->Start(schedule); }

Batch BatchFeed::Next() { return reader_->Next(); }

std::string SourceForRank(const std::string& source, int rank, int ranks) {
  std::string path = source;
  for (const auto& [mark, number] : {std::pair("%#", rank), std::pair("%*", ranks)}) {
    for (size_t at = path.find(mark); at != std::string::npos; at = path.find(mark, at)) {
      path.replace(at, std::strlen(mark), std::to_string(number));
    }
  }
  return path;
}

bool IsPerRankSource(const std::string& source) { return source.find("%#") != std::string::npos; }

}  // namespace doppio
