#include "data/stores/datum.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <span>
#include <vector>

#include "caffe.pb.h"
#include "format/prototxt/one_line_text.h"
#include "support/image_files.h"

namespace doppio {
namespace {

void ExpectSame(const DatumView& view, const caffe::Datum& datum) {
  EXPECT_EQ(view.channels, datum.channels());
  EXPECT_EQ(view.height, datum.height());
  EXPECT_EQ(view.width, datum.width());
  EXPECT_EQ(view.label, datum.label());
  EXPECT_EQ(view.encoded, datum.encoded());
  EXPECT_EQ(std::string(view.data.begin(), view.data.end()), datum.data());
  std::vector<float> floats(view.float_count);
  view.CopyFloats(floats);
  // As bytes, since damage makes NaNs.
  const std::span expected(datum.float_data().data(), datum.float_data_size());
  EXPECT_TRUE(std::ranges::equal(std::as_bytes(std::span(floats)), std::as_bytes(expected)));
}

std::string SmallDatum() { return SerializeDatum({1, 2, 3}, std::vector<uint8_t>(6, 200), -1); }

std::string FloatDatum() { return SerializeFloatDatum({1, 1, 3}, std::vector{1.5F, -2.F, 0.F}, 4); }

constexpr const char* kPackedFloats = "\x32\x08stuvwxyz";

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
      {"floats", FloatDatum(), true},
      {"packed floats", kPackedFloats, true},
      {"both, with fields between", FloatDatum() + kPackedFloats + FloatDatum() + whole, true},
      {"packed floats that end early", "\x32\x03xyz", false},
      {"cut inside a float", FloatDatum().substr(0, FloatDatum().size() - 1), false},
      {"an image file", SerializeEncodedDatum(test::BytesOf("file"), 2), true},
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

TEST(Datum, SerializesFloatsAndFiles) {
  caffe::Datum datum;
  ASSERT_TRUE(datum.ParseFromString(FloatDatum()));
  EXPECT_EQ(OneLineText(datum),
            "channels: 1 height: 1 width: 3 label: 4 float_data: 1.5 float_data: -2 float_data: 0");
  ASSERT_TRUE(datum.ParseFromString(SerializeEncodedDatum(test::BytesOf("file"), 2)));
  EXPECT_EQ(OneLineText(datum), "data: \"file\" label: 2 encoded: true");
}

TEST(Datum, ReadsDamagedBytesAsProtobufDoesOrNotAtAll) {
  int compared = 0;
  for (uint64_t trial = 0; trial < 4000; ++trial) {
    const std::string bytes =
        test::Damage(trial % 2 == 0 ? SmallDatum() : FloatDatum() + kPackedFloats, trial);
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
