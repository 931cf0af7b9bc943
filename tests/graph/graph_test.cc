#include <gmock/gmock.h>

#include <set>

#include "graph/op_type.h"
#include "graph/ops/elementwise.h"
#include "graph/ops/movement.h"
#include "graph/parameters.h"
#include "graph/tensor_spec.h"

namespace doppio {
namespace {

TEST(TensorSpec, SeesMemoryAsThreeLoops) {
  const struct {
    const char* why;
    Layout layout;
    int axis, axes;
    Extents loops;
  } kCases[] = {
      {"channels", Layout::kRowMajor, 1, 1, {2, 3, 35}},
      {"two axes", Layout::kRowMajor, 1, 2, {2, 15, 7}},
      {"channels are innermost", Layout::kChannelsLast, 1, 1, {70, 3, 1}},
      {"rows", Layout::kChannelsLast, 2, 1, {2, 5, 21}},
      {"columns", Layout::kChannelsLast, 3, 1, {10, 7, 3}},
      {"a scalar operand", Layout::kChannelsLast, 0, 0, {1, 1, 210}},
  };
  for (const auto& [why, layout, axis, axes, loops] : kCases) {
    const TensorSpec spec{.shape = {2, 3, 5, 7}, .layout = layout};
    EXPECT_THAT(spec.Around(axis, axes), testing::FieldsAre(loops.outer, loops.middle, loops.inner))
        << why;
  }
}

TEST(Op, CopiesItsSettingsAndKnowsItsKind) {
  const Op sum = ops::Sum{{1, 2}};
  Op copy = sum;
  copy.Get<ops::Sum>().coefficients[0] = 5;
  EXPECT_EQ(sum.Get<ops::Sum>().coefficients, (std::vector<float>{1, 2}));
  EXPECT_EQ(copy.As<ops::Sum>()->coefficients, (std::vector<float>{5, 2}));
  copy = ops::Copy{};
  EXPECT_EQ(copy.type().name, "Copy");
  EXPECT_EQ(copy.As<ops::Sum>(), nullptr);
}

TEST(OpTypes, AgreeWithThemselves) {
  std::set<std::string_view> names;
  for (const OpType* type : OpType::All()) {
    SCOPED_TRACE(type->name);
    EXPECT_TRUE(names.insert(type->name).second);
    EXPECT_EQ(type->labels != nullptr,
              type->PositionOf(Role::kLabels) || type->PositionOf(Role::kIndices));
    EXPECT_TRUE(type->gradient != nullptr ||
                (type->blocks_gradient == nullptr && !type->differentiates_all_outputs));
  }
  EXPECT_THAT(names, testing::IsSupersetOf({"View", "Convolution", "SolverUpdate"}));
}

TEST(ParameterTable, StartsEachParameterOnACacheLineAfterTheLoss) {
  ParameterTable table;
  for (const Shape& shape : {Shape{17}, Shape{}, Shape{4, 4}}) table.Add({.shape = shape});
  EXPECT_EQ(table[0].range, (Range{16, 17}));
  EXPECT_EQ(table[1].range, (Range{48, 1}));
  EXPECT_EQ(table[2].range, (Range{64, 16}));
  EXPECT_EQ(table.floats(), 80);
}

TEST(Fill, ContinuesOneStreamFromAnyElement) {
  const Filler sparse{.kind = Filler::Kind::kGaussian, .spread = 1, .density = 0.5};
  const auto fill = [&](uint64_t first, int64_t count) {
    std::vector<float> values(count);
    Fill(sparse, {count}, RandomStream(3), first, values);
    return values;
  };
  const std::vector<float> whole = fill(0, 40);
  EXPECT_EQ(fill(20, 20), std::vector(whole.begin() + 20, whole.end()));
  EXPECT_NE(fill(20, 20), fill(0, 20));
}

}  // namespace
}  // namespace doppio
