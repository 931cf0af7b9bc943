#include "base/progress_line.h"

#include <gtest/gtest.h>

#include "base/text.h"

namespace doppio {
namespace {

const ProgressLine kHalfWay{"Training", 500, 1000, 0.25, 5120.4, "images", 83};

TEST(ProgressLine, GivesUpItsPartsInOrderAsTheTerminalNarrows) {
  EXPECT_EQ(kHalfWay.Draw(79, false),
            "Training #####------  50%   500/1000  loss 0.2500    5,120 images/s   1:23 left");
  EXPECT_EQ(kHalfWay.Draw(70, false),
            "Training  50%   500/1000  loss 0.2500    5,120 images/s   1:23 left");
  EXPECT_EQ(kHalfWay.Draw(40, false), "Training  50%  loss 0.2500   1:23 left");
  for (int columns = 0; columns < 200; ++columns)
    EXPECT_LE(std::ssize(kHalfWay.Draw(columns, false)), columns);
}

TEST(ProgressLine, KeepsTheScoreLongest) {
  ProgressLine line = kHalfWay;
  line.score = {"accuracy", 0.9375};
  EXPECT_EQ(line.Draw(83, false),
            "Training ####-----  50%  loss 0.2500  accuracy 0.9375    5,120 images/s   1:23 left");
  EXPECT_EQ(line.Draw(79, false),
            "Training ####-----  50%  loss 0.2500  test 0.9375    5,120 images/s   1:23 left");
  EXPECT_EQ(line.Draw(28, false), "Training  50%  test 0.9375");
  for (int columns = 0; columns < 200; ++columns)
    EXPECT_LE(std::ssize(line.Draw(columns, false)), columns);
}

TEST(ProgressLine, ShowsOnlyWhatIsKnown) {
  EXPECT_EQ((ProgressLine{"Testing", 0, 5}.Draw(28, false)), "Testing ----------   0%  0/5");
  EXPECT_EQ((ProgressLine{"Testing", 0, 0}.Draw(28, false)), "Testing ########## 100%  0/0");
}

TEST(Text, WritesNumbersTimesAndTablesForPeople) {
  EXPECT_EQ(Grouped(-123456.7), "-123,457");
  EXPECT_EQ(ClockTime(59.6), "1:00");
  EXPECT_EQ(ClockTime(26 * 3600 + 187), "26:03:07");
  EXPECT_EQ(AlignColumns({{"\u00e9t\u00e9", "1", "22"}, {"a", "333"}}, "<>"),
            "\u00e9t\u00e9    1  22\na    333\n");
}

}  // namespace
}  // namespace doppio
