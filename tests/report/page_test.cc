#include "report/page.h"

#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "format/io/csv.h"
#include "support/process.h"

namespace doppio::test {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

TEST(Page, KeepsEveryNameAsText) {
  const std::string name = "\"><script>'&\xFF";
  RunRecord run{name, {name}, {}, {{name, 1, 1, 1}}, {{name, name, {}, {name}, name}}};
  run.metrics.Add(0, Metrics::OfOutputs(0, {{name, 1}}));
  for (const std::vector<RunRecord>& runs : {std::vector{run}, std::vector{run, run}}) {
    const std::string page = ReportPage(runs);
    EXPECT_THAT(page, Not(HasSubstr("<script")));
    EXPECT_GE(CountOf(page, "script"), 8);
    EXPECT_EQ(CountOf(page, "&#34;&#62;&#60;script&#62;&#39;&#38;\\xff"), CountOf(page, "script"));
  }
}

TEST(Page, HasOnlyFiniteCoordinatesWhateverTheValues) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const std::vector<std::vector<double>> kSeries = {{0},
                                                    {1, 1},
                                                    {-5, 5},
                                                    {1e-30, 1e30},
                                                    {1e-320, 2e-320},
                                                    {1e308, -1e308},
                                                    {kInfinity},
                                                    {1, std::nan(""), 2}};
  for (const std::vector<double>& values : kSeries) {
    RunRecord run;
    for (size_t i = 0; i < values.size(); ++i) run.metrics.Add(i, {{"loss", values[i]}});
    const std::string page = ReportPage({&run, 1});
    EXPECT_THAT(page, Not(ContainsRegex(R"((x|y|d|points)="[^"]*(nan|inf))"))) << values[0];
    EXPECT_LT(page.size(), 10'000) << values[0];
  }
}

TEST(Page, DoesNotGrowWithTheRun) {
  RunRecord run;
  for (int i = 0; i < 50'000; ++i) run.metrics.Add(i, {{"loss", 1.0 / (i + 1)}});
  EXPECT_LT(ReportPage({&run, 1}).size(), 40'000);
}

TEST(Csv, KeepsNamesFromBeingFormulasOrCells) {
  EXPECT_EQ(CsvText("cat"), "cat");
  EXPECT_EQ(CsvText(""), "");
  for (const std::string formula : {"=1+1", "+1", "-1", "@A1", " =1"})
    EXPECT_EQ(CsvText(formula), "'" + formula);
  const std::string odd = "a,\"b\"\r\n;c";
  EXPECT_EQ(ParseCsv(CsvText(odd) + ",2\r\n\r\n3\n"),
            (std::vector<std::vector<std::string>>{{odd, "2"}, {"3"}}));
}

}  // namespace
}  // namespace doppio::test
