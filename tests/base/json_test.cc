#include "base/json.h"

#include <gtest/gtest.h>

namespace doppio {
namespace {

TEST(Json, WritesAnyBytesAndOnlyAFloatsDigits) {
  const Json values = Json::Array({"a\",\nb", "\xff", 0.9312F, 0.001, int64_t{1} << 60, true});
  EXPECT_EQ(values.ToLine(), R"(["a\",\nb", "\\xff", 0.9312, 0.001, 1152921504606846976, true])");
}

TEST(Json, BreaksLinesOnlyAroundListsOfObjects) {
  const Json row = Json::Object({{"z", Json::Array({1, 2})}, {"a", Json::Array({})}});
  const Json table = Json::Object({{"first", row}, {"rows", Json::Array({row, row})}});
  EXPECT_EQ(row.ToCompact(), R"({"z":[1,2],"a":[]})");
  EXPECT_EQ(table.ToLines(), R"({
  "first": {"z": [1, 2], "a": []},
  "rows": [
    {"z": [1, 2], "a": []},
    {"z": [1, 2], "a": []}
  ]
}
)");
}

}  // namespace
}  // namespace doppio
