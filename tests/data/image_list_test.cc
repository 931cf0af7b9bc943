#include "data/image_list.h"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "support/expect_error.h"
#include "support/image_files.h"
#include "support/temp_dir.h"

namespace doppio {
namespace {

using std::string_literals::operator""s;
using testing::HasSubstr;

class ImageList : public testing::Test {
 protected:
  // "LINE:NAME=LABEL;" for each image, or the error.
  std::string Read(std::string_view content) const {
    std::string text;
    const std::string error = test::ErrorOf([&] {
      for (const auto& [name, label, line] : ReadImageList(dir_.Write("list", content), "")) {
        text += fmt::format("{}:{}={};", line, name, label);
      }
    });
    return text.empty() ? error : text;
  }

  test::TempDir dir_;
};

TEST_F(ImageList, TakesTheLastWordAsTheLabel) {
  EXPECT_EQ(Read("\xEF\xBB\xBF"
                 "a.jpg 0\r\nb.jpg\t1\n\n \t\r\n  my photo 2.jpg   3 \n\xEF\xBB\xBF"
                 "größe.png -1\rc +007"),
            "1:a.jpg=0;2:b.jpg=1;5:my photo 2.jpg=3;6:größe.png=-1;7:c=7;");
}

TEST_F(ImageList, RefusesEveryBadLine) {
  const std::string message = Read("a 0\nb cat\nc 1.5\nd.jpg,1\ne 4294967296\nf 0x1\ng +-1\n");
  for (const char* part :
       {"list:2: error: the label \"cat\" is not a whole number",
        "list:3: error: the label \"1.5\"", "list:4: error: \"d.jpg,1\" has no label",
        "list:5: error: the label 4294967296 does not fit", "list:6: error", "list:7: error"}) {
    EXPECT_THAT(message, HasSubstr(part));
  }
  EXPECT_THAT(Read("\n \n"), HasSubstr("no images"));
  EXPECT_THAT(Read("\xFF\xFEx\0"s), HasSubstr("UTF-16"));
  EXPECT_THAT(Read("\x89PNG\r\n\x1a\n"), HasSubstr("binary data"));
}

TEST_F(ImageList, ReadsOrRefusesDamagedLists) {
  int refused = 0;
  for (int trial = 0; trial < 500; ++trial) {
    const std::string result = Read(test::Damage("a.jpg 0\r\nmy photo.jpg\t12\n\nc -3\n", trial));
    if (!result.starts_with(dir_.Path("list"))) {
      ASSERT_TRUE(result.ends_with(';')) << result;
    } else {
      ++refused;
    }
  }
  EXPECT_GT(refused, 100);
  EXPECT_LT(refused, 400);
}

TEST_F(ImageList, ClassNamesKeepTheirLines) {
  const auto read = [&](const char* text) { return ReadClassNames(dir_.Write("names", text), ""); };
  EXPECT_THAT(read("cat \r\nsea lion\r\n\r\n"), testing::ElementsAre("cat", "sea lion"));
  EXPECT_THAT(test::ErrorOf([&] { read("cat\n\ndog"); }), HasSubstr("names:2: error: the line is"));
  EXPECT_THAT(test::ErrorOf([&] { read("cat\ncat"); }), HasSubstr("\"cat\" is repeated"));
}

}  // namespace
}  // namespace doppio
