#include "data/batch_feed.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <set>
#include <vector>

#include "caffe.pb.h"
#include "data/datum.h"
#include "data/sampler.h"
#include "support/expect_error.h"
#include "support/store_builder.h"
#include "support/temp_dir.h"

namespace doppio {
namespace {

using test::ErrorOf;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

// Over a store of 24 random images, each labelled with its index.
class BatchFeedTest : public testing::Test {
 protected:
  static constexpr int kRecords = 24;

  BatchFeedTest() {
    for (int i = 0; i < kRecords; ++i) records_[i].label = i;
    test::WriteStore(dir_.Path("db"), shape_, records_);
  }

  FeedOptions Options(int64_t batch_size, bool shuffle = false, int prefetch = 4) const {
    return {.layer = {.name = "train", .type = "Data", .where = "net.prototxt:2"},
            .source = dir_.Path("db"),
            .batch_size = batch_size,
            .shuffle = shuffle,
            .random = RandomStream(7),
            .prefetch = prefetch};
  }

  FeedOptions OptionsOver(const std::string& name, const std::vector<std::string>& values) const {
    FeedOptions options = Options(1);
    options.source = dir_.Path(name);
    test::WriteRawStore(options.source, values);
    return options;
  }

  // The indices of the next batch's records, whose pixels it checks.
  std::vector<int> NextRecords(BatchFeed& feed, int64_t batch_size) const {
    const Batch batch = feed.Next();
    std::vector<int> indices(batch.labels, batch.labels + batch_size);
    for (int64_t i = 0; i < batch_size; ++i) {
      const std::vector<uint8_t>& pixels = records_.at(indices[i]).pixels;
      EXPECT_TRUE(std::equal(pixels.begin(), pixels.end(), batch.pixels + i * shape_.Count()));
    }
    return indices;
  }

 private:
  const test::TempDir dir_;
  const Shape shape_{3, 2, 5};
  std::vector<test::StoreRecord> records_ = test::RandomRecords(kRecords, shape_, 1, /*seed=*/1);
};

std::string RawDatum(const Shape& shape, int bytes) {
  return SerializeDatum(shape, std::vector<uint8_t>(bytes), /*label=*/3);
}

TEST_F(BatchFeedTest, ReadsItsShareOfEachRoundAndWraps) {
  BatchFeed feed(Options(2));
  EXPECT_EQ(feed.record_shape(), (Shape{3, 2, 5}));
  EXPECT_EQ(feed.record_count(), kRecords);
  feed.Start({.position = 9, .round_batches = 4, .first = 2, .count = 2});
  EXPECT_THAT(NextRecords(feed, 2), ElementsAre(13, 14));
  EXPECT_THAT(NextRecords(feed, 2), ElementsAre(15, 16));
  EXPECT_THAT(NextRecords(feed, 2), ElementsAre(21, 22));
  EXPECT_THAT(NextRecords(feed, 2), ElementsAre(23, 0));
}

TEST_F(BatchFeedTest, FollowsTheSamplerAtAnyPrefetchDepth) {
  const struct {
    const char* why;
    int64_t batch_size;
    bool shuffle;
  } cases[] = {
      {"batches straddle epochs", 5, false},
      {"shuffled batches straddle epochs", 5, true},
      {"a batch larger than the store", 50, false},
      {"a shuffled batch larger than the store", 50, true},
  };
  for (const auto& [why, batch_size, shuffle] : cases) {
    const Sampler sampler(kRecords, shuffle ? std::optional(RandomStream(7)) : std::nullopt);
    for (const int prefetch : {0, 1, 4, 9}) {
      BatchFeed feed(Options(batch_size, shuffle, prefetch));
      int64_t position = 1'000'000'000'007;
      feed.Start({.position = position});
      for (int batch = 0; batch < 25; ++batch) {
        for (const int index : NextRecords(feed, batch_size)) {
          ASSERT_EQ(index, sampler.RecordAt(position++)) << why << ", prefetch " << prefetch;
        }
      }
    }
  }
}

TEST_F(BatchFeedTest, RanksCoverEachEpochWithoutOverlap) {
  for (const bool shuffle : {false, true}) {
    std::vector<std::unique_ptr<BatchFeed>> ranks;
    for (int rank = 0; rank < 3; ++rank) {
      ranks.push_back(std::make_unique<BatchFeed>(Options(8, shuffle)));
      ranks.back()->Start({.round_batches = 3, .first = rank});
    }
    for (int epoch = 0; epoch < 5; ++epoch) {
      std::set<int> seen;
      for (const auto& feed : ranks) {
        for (const int index : NextRecords(*feed, 8)) seen.insert(index);
      }
      EXPECT_EQ(std::ssize(seen), kRecords);
    }
  }
}

TEST_F(BatchFeedTest, StartDropsWhatWasReadAhead) {
  BatchFeed feed(Options(1));
  for (const int position : {20, 3, 3, 0, 23}) {
    feed.Start({.count = 0});
    feed.Start({.position = position});
    EXPECT_THAT(NextRecords(feed, 1), ElementsAre(position));
  }
}

TEST_F(BatchFeedTest, NamesABadRecordOnlyWhenItIsUsed) {
  caffe::Datum encoded;
  encoded.set_data("a JPEG file");
  encoded.set_encoded(true);
  caffe::Datum floats;
  floats.add_float_data(1);
  const struct {
    const char* why;
    std::string value;
    const char* message;
  } cases[] = {
      {"another size", RawDatum({1, 4, 4}, 16), "is 1x4x4, but the first record is 1x2x3"},
      {"as many pixels, but turned", RawDatum({1, 3, 2}, 6), "--resize_height"},
      {"pixels missing", RawDatum({1, 2, 3}, 5), "says it is 1x2x3, but holds 5 bytes"},
      {"extents that are negative", RawDatum({1, -2, -3}, 6), "says it is 1x-2x-3"},
      {"a bare image file", "\xff\xd8\xff\xe0", "is not a Datum"},
      {"an empty value", "", "is not a Datum"},
      {"encoded", encoded.SerializeAsString(), "is an encoded image"},
      {"floats", floats.SerializeAsString(), "holds float_data"},
  };
  for (const auto& [why, value, message] : cases) {
    BatchFeed feed(OptionsOver(why, {RawDatum({1, 2, 3}, 6), value}));
    feed.Start({});
    EXPECT_EQ(feed.Next().labels[0], 3) << why;
    EXPECT_THAT(ErrorOf([&] { feed.Next(); }),
                AllOf(HasSubstr("net.prototxt:2: error: layer \"train\""),
                      HasSubstr("\"00000001\""), HasSubstr(message)))
        << why;
    // A rank that steps over the record is not troubled by it.
    feed.Start({.round_batches = 2});
    for (int round = 0; round < 3; ++round) EXPECT_EQ(feed.Next().labels[0], 3) << why;
  }
}

TEST_F(BatchFeedTest, RefusesAtOnceWhatCannotWork) {
  const struct {
    const char* why;
    FeedOptions options;
    const char* message;
  } cases[] = {
      {"an empty store", OptionsOver("empty", {}), "empty\" has no records"},
      {"a bad first record", OptionsOver("text", {"hello"}), "is not a Datum"},
      {"batch_size left out", Options(0), "batch_size is 0"},
      {"a batch whose size overflows", Options(int64_t{1} << 60), "cannot allocate"},
      {"prefetch beyond an int", Options(1, false, -1), "prefetch"},
  };
  for (const auto& row : cases) {
    EXPECT_THAT(ErrorOf([&] { const BatchFeed feed(row.options); }), HasSubstr(row.message))
        << row.why;
  }
  EXPECT_THAT(ErrorOf([&] { BatchFeed(Options(1)).Start({.position = -1}); }),
              HasSubstr("cannot start at record -1"));
}

TEST(Source, StandsInRankAndRankCount) {
  EXPECT_EQ(SourceForRank("of%*/%#/part%#_100%", 3, 12), "of12/3/part3_100%");
  EXPECT_TRUE(IsPerRankSource("part%#"));
  EXPECT_FALSE(IsPerRankSource("for%*"));
}

}  // namespace
}  // namespace doppio
