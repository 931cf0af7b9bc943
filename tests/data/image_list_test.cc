#include "data/sources/image_list.h"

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

class ListFile : public testing::Test {
 protected:
  // "LINE:NAME=LABEL;" for each image, or the error.
  std::string Read(std::string_view content) const {
    std::string text;
    const std::string error = test::ErrorOf([&] {
      const ImageList list = ReadImageList(dir_.Write("list", content), dir_.path() + "/");
      for (const auto& [name, label, line] : list.images) {
        text +=
            fmt::format("{}:{}={};", line, name, list.has_labels ? std::to_string(label) : "none");
      }
    });
    return text.empty() ? error : text;
  }

  test::TempDir dir_;
};

TEST_F(ListFile, TakesTheLastWordAsTheLabel) {
  EXPECT_EQ(Read("\xEF\xBB\xBF"
                 "a.jpg 0\r\nb.jpg\t1\n\n \t\r\n  my photo 2.jpg   3 \n\xEF\xBB\xBF"
                 "größe.png -1\rc +007"),
            "1:a.jpg=0;2:b.jpg=1;5:my photo 2.jpg=3;6:größe.png=-1;7:c=7;");
}

TEST_F(ListFile, TakesWholeLabelsAsNumpyAndPandasWriteThem) {
  EXPECT_EQ(Read("a 2.0\nb 2.000e+00\nc 1.200000000000000000E+01\nd -1.\ne 2147483647.0"),
            "1:a=2;2:b=2;3:c=12;4:d=-1;5:e=2147483647;");
  for (const std::string label : {"2.5", "2.5e-01", "nan", "2,0"}) {
    EXPECT_THAT(Read("a 0\nb " + label), HasSubstr("\"" + label + "\" is not a whole number"));
  }
}

TEST_F(ListFile, MayHaveNoLabelsButNotLackSome) {
  EXPECT_EQ(Read("a.jpg\r\nmy photo.jpg\n\n17\n"), "1:a.jpg=none;2:my photo.jpg=none;4:17=none;");
  EXPECT_THAT(Read("a.jpg\nb.jpg 1\n"), HasSubstr("list:1: error: \"a.jpg\" has no label"));
}

TEST_F(ListFile, TellsMoreColumnsFromBlanksInAName) {
  for (const char* name : {"a.jpg", "a.jpg 2", "17"}) dir_.Write(name, "");
  EXPECT_EQ(Read("a.jpg 2 1\ngone.jpg 2 1"), "1:a.jpg 2=1;2:gone.jpg 2=1;");
  const std::pair<const char*, const char*> cases[] = {
      {"a.jpg 0\na.jpg 1 0 1",
       R"(list:2: error: "a.jpg" is followed by "1 0 1", not by a blank and one label)"},
      {"17 1 0", "for several labels, use an HDF5Data layer"},
      {"name,label\na.jpg,1", R"(list:2: error: "a.jpg" is followed by ",1")"},
      {"a.jpg cat", R"(the label "cat" is not a whole number)"},
  };
  for (const auto& [list, message] : cases) EXPECT_THAT(Read(list), HasSubstr(message));
}

TEST_F(ListFile, RefusesEveryBadLine) {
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

TEST_F(ListFile, ReadsOrRefusesDamagedLists) {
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

TEST_F(ListFile, ClassNamesKeepTheirLines) {
  const auto read = [&](const char* text) { return ReadClassNames(dir_.Write("names", text), ""); };
  EXPECT_THAT(read("cat \r\nsea lion\r\n\r\n"), testing::ElementsAre("cat", "sea lion"));
  EXPECT_THAT(test::ErrorOf([&] { read("cat\n\ndog"); }), HasSubstr("names:2: error: the line is"));
  EXPECT_THAT(read("crane\nstork\ncrane"), testing::ElementsAre("crane", "stork", "crane"));
}

}  // namespace
}  // namespace doppio
