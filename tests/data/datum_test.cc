#include "data/datum.h"

#include <gtest/gtest.h>

#include <vector>

#include "base/random.h"
#include "caffe.pb.h"

namespace doppio {
namespace {

void ExpectSame(const DatumView& view, const caffe::Datum& datum) {
  EXPECT_EQ(view.channels, datum.channels());
  EXPECT_EQ(view.height, datum.height());
  EXPECT_EQ(view.width, datum.width());
  EXPECT_EQ(view.label, datum.label());
  EXPECT_EQ(view.encoded, datum.encoded());
  EXPECT_EQ(std::string(view.data.begin(), view.data.end()), datum.data());
}

std::string SmallDatum() { return SerializeDatum({1, 2, 3}, std::vector<uint8_t>(6, 200), -1); }

TEST(Datum, AgreesWithProtobuf) {
  const std::string whole = SmallDatum();
  const struct {
    const char* why;
    std::string bytes;
    bool valid;
  } cases[] = {
      {"a negative label takes ten bytes", whole, true},
      {"the label first", "\x28\x07" + whole.substr(0, 14), true},
      {"a repeated field's last value wins", whole + "\x28\x07", true},
      {"a fork's fields, one of each wire type", whole + "\x40\x01I12345678R\x01xU1234", true},
      {"no fields", "", true},
      {"cut inside the pixels", whole.substr(0, 10), false},
      {"cut inside a number", whole.substr(0, whole.size() - 1), false},
      {"a length beyond 2 GB", "\x22\xff\xff\xff\xff\x0f", false},
      {"zeros", std::string(8, '\0'), false},
  };
  for (const auto& [why, bytes, valid] : cases) {
    SCOPED_TRACE(why);
    caffe::Datum datum;
    ASSERT_EQ(datum.ParseFromString(bytes), valid);
    const std::optional<DatumView> view = ParseDatum(bytes);
    ASSERT_EQ(view.has_value(), valid);
    if (view) ExpectSame(*view, datum);
  }
}

TEST(Datum, ReadsDamagedBytesAsProtobufDoesOrNotAtAll) {
  const RandomStream random(1);
  int compared = 0;
  for (uint64_t trial = 0; trial < 2000; ++trial) {
    std::string bytes = SmallDatum();
    bytes[random.Below(2 * trial, bytes.size())] = static_cast<char>(random.Bits(2 * trial + 1));
    caffe::Datum datum;
    const std::optional<DatumView> view = ParseDatum(bytes);
    if (!view || !datum.ParseFromString(bytes)) continue;
    ExpectSame(*view, datum);
    ++compared;
  }
  EXPECT_GT(compared, 500);
}

}  // namespace
}  // namespace doppio
