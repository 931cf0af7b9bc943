// Pad, Resize, Views and averages without their padding, against values worked out by hand, and
// against the plain kernels on larger images.

#include <gmock/gmock.h>

#include "support/compare.h"
#include "support/net_harness.h"
#include "support/net_text.h"

namespace doppio::test {
namespace {

std::string PadLayer(const std::string& bottom, const std::string& top, const std::string& fields) {
  return Layer("Pad", bottom, top, "pad_param { " + fields + " }");
}
std::string ResizeLayer(const std::string& bottom, const std::string& top,
                        const std::string& fields) {
  return Layer("Resize", bottom, top, "resize_param { " + fields + " }");
}

DOPPIO_DEVICE_SUITE(Resampling);

TEST_P(Resampling, GivesKnownImages) {
  const auto pad = [](const char* fields) { return PadLayer("x", "y", fields); };
  const auto resize = [](const char* fields) { return ResizeLayer("x", "y", fields); };
  const struct {
    const char* why;
    std::string layers;  // From an image whose rows are 0 4 12 and 8 16 20.
    Shape size;
    Doubles y;
  } kCases[] = {
      {"a constant",
       pad("top: 1 right: 1 value: 7"),
       {3, 4},
       {7, 7, 7, 7, 0, 4, 12, 7, 8, 16, 20, 7}},
      {"a reflection leaves out the edge",
       pad("left: 2 right: 1 mode: REFLECT"),
       {2, 6},
       {12, 4, 0, 4, 12, 4, 20, 16, 8, 16, 20, 16}},
      {"the edge repeats",
       pad("bottom: 1 left: 1 mode: EDGE"),
       {3, 4},
       {0, 0, 4, 12, 8, 8, 16, 20, 8, 8, 16, 20}},
      {"the nearest pixel rounds down",
       resize("height: 1 width: 5 mode: NEAREST"),
       {1, 5},
       {0, 0, 4, 4, 12}},
      {"pixels have their centres at halves",
       resize("scale_h: 0.5 scale_w: 2"),
       {1, 6},
       {4, 5.5, 8.5, 11.5, 14.5, 16}},
      {"aligned corners",
       resize("height: 3 width: 2 align_corners: true"),
       {3, 2},
       {0, 12, 4, 16, 8, 20}},
      {"a scale places the pixels, although the size is rounded",
       resize("scale: 0.5"),
       {1, 1},
       {7}},
      {"a second bottom gives the size",
       Input("model", {1, 5, 1, 1}) + Layer("Resize", "x model", "y"),
       {1, 1},
       {10}},
      {"an average of the image's pixels alone",
       Pool("x", "y", "pool: AVE kernel_size: 3 stride: 2 pad: 1 count_include_pad: false"),
       {2, 2},
       {7, 13, 12, 18}},
  };
  for (const auto& [why, layers, size, y] : kCases) {
    TestNet net(Input("x", {1, 1, 2, 3}) + layers, GetParam());
    net.Set("x", {0, 4, 12, 8, 16, 20});
    EXPECT_EQ(net.ShapeOf("y"), (Shape{1, 1}.Append(size))) << why;
    EXPECT_LT(RelativeError(net.Run().outputs.at("y"), y), 1e-6) << why;
  }
}

TEST_P(Resampling, MatchesThePlainKernelsAmongOtherChannels) {
  // 117 channels take every width of the vector kernels.
  const std::string text =
      kForceBackward + Input("x", {2, 120, 5, 4}) + Pool("x", "p", "kernel_size: 1") +
      Layer("Slice", "p", "few many", "slice_param { slice_point: 3 }") +
      PadLayer("few", "a", "top: 2 bottom: 1 left: 3 mode: REFLECT") +
      ResizeLayer("many", "b", "height: 8 width: 7") + Layer("Concat", "a b", "c") +
      Pool("c", "d", "pool: AVE kernel_size: 3 stride: 2 pad: 1 count_include_pad: false") +
      ResizeLayer("d", "e", "scale: 0.6 mode: NEAREST") + PadLayer("e", "y", "left: 1 value: 2") +
      Probe("y");
  const Tensors actual = TestNet(text, GetParam()).Run().gradients;
  for (const auto& [name, values] : TestNet(text, PlainCpu()).Run().gradients) {
    EXPECT_LT(RelativeError(actual.at(name), values), 1e-6) << name;
  }
}

TEST_P(Resampling, ViewsAreWeightedInTestsAndAbsentInTraining) {
  const std::string text =
      Input("x", {2, 1, 1, 3}) +
      Layer("Views", "x", "v weights",
            "views_param { mirror: true shift { weight: 3 } shift { x: 1 } }") +
      Layer("Flatten", "v", "scores") + Layer("MergeViews", "scores weights", "y");
  const Floats x = {0, 8, 32, 8, 8, 0};
  TestNet test(text, GetParam(), {.training = false, .backward = false, .keep = {"v"}});
  test.Set("x", x);
  const Tensors outputs = test.Run().outputs;
  EXPECT_THAT(outputs.at("v"), testing::ElementsAre(0, 8, 32, 8, 8, 0,   // As they are.
                                                    32, 8, 0, 0, 8, 8,   // Mirrored.
                                                    8, 0, 8, 8, 8, 8,    // Moved to the right.
                                                    8, 0, 8, 8, 8, 8));  // And then mirrored.
  EXPECT_THAT(outputs.at("y"), testing::ElementsAre(14, 6, 14, 5, 8, 5));
  TestNet train(text, GetParam());
  train.Set("x", x);
  EXPECT_EQ(train.Run().outputs.at("y"), x);
}

}  // namespace
}  // namespace doppio::test
