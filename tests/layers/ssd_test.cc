// SSD's PriorBox and DetectionOutput.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <string>
#include <vector>

#include "support/compare.h"
#include "support/expect_error.h"
#include "support/net_harness.h"
#include "support/net_text.h"

namespace doppio::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr int kImages = 2;
constexpr int kPriors = 48;
constexpr int kClasses = 4;
const NetOptions kForward{.training = false, .backward = false};

std::string PriorNet(const std::string& settings) {
  return Input("image", {kImages, 3, 100, 200}) + Input("map", {kImages, 5, 3, 4}) +
         Layer("PriorBox", "map image", "priors", "prior_box_param { " + settings + " }");
}

std::string DetectionNet(const std::string& settings, bool shared = true) {
  return PriorNet("min_size: 50 max_size: 90 aspect_ratio: 2 variance: [0.1, 0.15, 0.2, 0.3]") +
         Input("offsets", {kImages, kPriors * 4 * (shared ? 1 : kClasses)}) +
         Input("scores", {kImages, kPriors * kClasses}) +
         Layer("DetectionOutput", "offsets scores priors", "found",
               "detection_output_param { " + settings + " }");
}

Floats RowsInUse(Floats list) {
  list.erase(std::ranges::find_if(list, [](float x) { return std::isnan(x); }), list.end());
  return list;
}

TEST(PriorBox, PlacesEachBox) {
  using Pair = std::array<double, 2>;  // Width, then height.
  const double r = std::numbers::sqrt2;
  const struct {
    const char* settings;
    std::vector<Pair> sizes;
    Pair image = {200, 100};
    Pair step = {50, 100.0 / 3};
    double offset = 0.5;
    bool clip = false;
    std::array<double, 4> variances = {0.1, 0.1, 0.1, 0.1};
  } kCases[] = {
      {"min_size: 30.9", {{30, 30}}},
      {"min_size: 20 max_size: 45.5 aspect_ratio: [1, 2, 0.5]",
       {{20, 20}, {30, 30}, {20 * r, 20 / r}, {20 / r, 20 * r}}},
      {"min_size: [10, 20] aspect_ratio: 4 flip: false", {{10, 10}, {20, 5}, {20, 20}, {40, 10}}},
      {"min_size: 9 img_size: 60", {{9, 9}}, {60, 60}, {15, 20}},
      {"min_size: 9 img_h: 30 img_w: 80 step: 7 offset: 0.25", {{9, 9}}, {80, 30}, {7, 7}, 0.25},
      {.settings = "min_size: 90 step_h: 40 step_w: 60 clip: true variance: [1, 2, 3, 4]",
       .sizes = {{90, 90}},
       .step = {60, 40},
       .clip = true,
       .variances = {1, 2, 3, 4}},
      {.settings = "min_size: 9 variance: 2", .sizes = {{9, 9}}, .variances = {2, 2, 2, 2}},
  };
  for (const auto& [settings, sizes, image, step, offset, clip, variances] : kCases) {
    const int count = 12 * 4 * static_cast<int>(sizes.size());
    Doubles expected(2 * count);
    for (int i = 0; i < count; ++i) {
      const int axis = i % 2;
      const size_t cell = i / 4 / sizes.size();
      const double centre = ((axis == 0 ? cell % 4 : cell / 4) + offset) * step[axis];
      const double half = sizes[i / 4 % sizes.size()][axis] / 2;
      const double edge = (i % 4 < 2 ? centre - half : centre + half) / image[axis];
      expected[i] = clip ? std::clamp(edge, 0.0, 1.0) : edge;
      expected[count + i] = variances[i % 4];
    }
    TestNet net(PriorNet(settings), TunedCpu(), kForward);
    EXPECT_EQ(net.ShapeOf("priors"), (Shape{1, 2, count})) << settings;
    EXPECT_LT(RelativeError(net.Run().outputs.at("priors"), expected), 1e-6) << settings;
  }
}

struct Case {
  std::string code = "CENTER_SIZE";
  bool shared = true;
  bool encoded_variance = false;
  int background = 0;
  double least_score = 0.1;
  double overlap = 0.3;
  double eta = 1;
  int top_k = -1;
  int keep_top_k = -1;
  bool clip = false;

  std::string Settings() const {
    return fmt::format(
        "num_classes: {} code_type: {} share_location: {} variance_encoded_in_target: {} "
        "background_label_id: {} confidence_threshold: {} keep_top_k: {} clip: {} "
        "nms_param {{ nms_threshold: {} eta: {} top_k: {} }}",
        kClasses, code, shared, encoded_variance, background, least_score, keep_top_k, clip,
        overlap, eta, top_k);
  }
};

struct Row {
  double image, label, score, left, top, right, bottom;
};

Row Decode(const Case& c, const float* prior, const float* offset) {
  std::array<double, 4> d{};
  for (int i = 0; i < 4; ++i) d[i] = offset[i] * (c.encoded_variance ? 1 : prior[4 * kPriors + i]);
  const double w = c.code == "CORNER" ? 1 : prior[2] - prior[0];
  const double h = c.code == "CORNER" ? 1 : prior[3] - prior[1];
  if (c.code != "CENTER_SIZE") {
    return {0,
            0,
            0,
            prior[0] + d[0] * w,
            prior[1] + d[1] * h,
            prior[2] + d[2] * w,
            prior[3] + d[3] * h};
  }
  const double x = prior[0] + w / 2 + d[0] * w;
  const double y = prior[1] + h / 2 + d[1] * h;
  const double dx = w * std::exp(d[2]) / 2;
  const double dy = h * std::exp(d[3]) / 2;
  return {0, 0, 0, x - dx, y - dy, x + dx, y + dy};
}

double Jaccard(const Row& a, const Row& b) {
  const double both = std::max(0.0, std::min(a.right, b.right) - std::max(a.left, b.left)) *
                      std::max(0.0, std::min(a.bottom, b.bottom) - std::max(a.top, b.top));
  const auto area = [](const Row& r) { return (r.right - r.left) * (r.bottom - r.top); };
  return both == 0 ? 0 : both / (area(a) + area(b) - both);
}

// The rows that fewer than `most` others beat.
std::vector<Row> Best(const std::vector<Row>& rows, int most) {
  std::vector<Row> best;
  for (const Row& row : rows) {
    const auto beats = [&](const Row& other) { return other.score > row.score; };
    if (most < 0 || std::ranges::count_if(rows, beats) < most) best.push_back(row);
  }
  return best;
}

std::vector<Row> Survivors(const Case& c, std::vector<Row> rows) {
  std::ranges::sort(rows, std::greater(), &Row::score);
  std::vector<Row> kept;
  double threshold = c.overlap;
  for (const Row& row : Best(rows, c.top_k)) {
    double worst = 0;
    for (const Row& other : kept) worst = std::max(worst, Jaccard(row, other));
    if (row.score <= c.least_score || worst > threshold) continue;
    kept.push_back(row);
    if (threshold > 0.5) threshold *= c.eta;
  }
  return kept;
}

Doubles Reference(const Case& c, const Floats& offsets, const Floats& scores, const Floats& boxes) {
  Doubles list;
  for (int image = 0; image < kImages; ++image) {
    std::vector<Row> found;
    for (int label = 0; label < kClasses; ++label) {
      std::vector<Row> rows;
      for (int prior = 0; prior < kPriors && label != c.background; ++prior) {
        const int at = (image * kPriors + prior) * kClasses + label;
        Row row = Decode(c, &boxes[4 * prior], &offsets[4 * (c.shared ? at / kClasses : at)]);
        for (double* edge : {&row.left, &row.top, &row.right, &row.bottom}) {
          if (c.clip) *edge = std::min(std::max(*edge, 0.0), 1.0);
        }
        row.image = image;
        row.label = label;
        row.score = scores[at];
        rows.push_back(row);
      }
      for (const Row& row : Survivors(c, rows)) found.push_back(row);
    }
    for (const Row& r : Best(found, c.keep_top_k)) {
      list.insert(list.end(), {r.image, r.label, r.score, r.left, r.top, r.right, r.bottom});
    }
  }
  return list;
}

DOPPIO_DEVICE_SUITE(DetectionOutput);

TEST_P(DetectionOutput, MatchesTheReference) {
  const Case kCases[] = {
      {},
      {.code = "CORNER"},
      {.code = "CORNER_SIZE"},
      {.encoded_variance = true},
      {.code = "CORNER", .encoded_variance = true},  // Turns some boxes inside out.
      {.shared = false, .background = 2},
      {.overlap = 0.7, .eta = 0.8},
      {.top_k = 5},
      {.keep_top_k = 7},
      {.clip = true},  // As in OpenCV, it comes before the overlaps are measured.
      {.encoded_variance = true, .clip = true},
      {.background = -1, .least_score = -2, .overlap = 1},  // Fills the list.
  };
  for (const Case& c : kCases) {
    NetOptions options = kForward;
    options.keep = {"priors"};
    TestNet net(DetectionNet(c.Settings(), c.shared), GetParam(), options);
    const Tensors outputs = net.Run().outputs;
    const Doubles expected =
        Reference(c, net.Get("offsets"), net.Get("scores"), outputs.at("priors"));
    EXPECT_LT(RelativeError(RowsInUse(outputs.at("found")), expected), 1e-6) << c.Settings();
  }
}

TEST(Detections, AreOnePlaceholderForEachImageOnlyIfTheBatchHasNone) {
  TestNet net(DetectionNet("num_classes: 4 confidence_threshold: 0.5 keep_top_k: 3"), TunedCpu(),
              kForward);
  EXPECT_EQ(net.ShapeOf("found"), (Shape{1, 1, 3 * kImages, 7}));
  Floats scores(kImages * kPriors * kClasses, 0.5F);
  scores[1] = NAN;
  net.Set("scores", scores);
  EXPECT_THAT(RowsInUse(net.Run().outputs.at("found")),
              ElementsAre(0, -1, -1, -1, -1, -1, -1, 1, -1, -1, -1, -1, -1, -1));
  scores.back() = 0.75F;
  net.Set("scores", scores);
  const auto any = ::testing::_;
  EXPECT_THAT(RowsInUse(net.Run().outputs.at("found")),
              ElementsAre(1, 3, 0.75, any, any, any, any));
}

TEST(Ssd, RefusesBadSettings) {
  const struct {
    std::string net;
    const char* message;
  } kCases[] = {
      {PriorNet(""), "net.prototxt:3: error: layer \"priors\" (PriorBox): min_size is missing"},
      {PriorNet("min_size: nan"), "min_size is nan"},
      {PriorNet("min_size: [1, 2] max_size: 3"), "1 max_size value(s) for 2"},
      {PriorNet("min_size: 3 max_size: 3"), "max_size is 3 but min_size is 3"},
      {PriorNet("min_size: 3 aspect_ratio: 0"), "aspect_ratio is 0"},
      {PriorNet("min_size: 3 variance: [1, 2]"), "2 variance values"},
      {PriorNet("min_size: 3 img_h: 5"), "img_w is 0"},
      {PriorNet("min_size: 3 step: 1 step_h: 1"), "both step and"},
      {Input("x", {1, 1, 5000, 5000}) +
           Layer("PriorBox", "x x", "p", "prior_box_param { min_size: 3 }"),
       "25000000 boxes, and the limit is 16777216"},
      {DetectionNet(""), "num_classes is missing"},
      {DetectionNet("num_classes: 5"), "needs 5 scores for each of 48 prior boxes"},
      {DetectionNet("num_classes: 4 share_location: false"), "needs 16 offsets"},
      {DetectionNet("num_classes: 4 nms_param { eta: 0 }"), "eta is 0"},
      {DetectionNet("num_classes: 4 nms_param { nms_threshold: -1 }"), "nms_threshold is -1"},
      {DetectionNet("num_classes: 4") + Relu("found"), "depends on the data"},
  };
  for (const auto& row : kCases) {
    EXPECT_THAT(ErrorOf([&] { CompileText(row.net, TunedCpu(), kForward); }),
                HasSubstr(row.message));
  }
}

TEST(Ssd, SaysThatItWritesNoResultFiles) {
  ParameterTable parameters;
  const std::string net = DetectionNet("num_classes: 4 save_output_param { output_format: 'VOC' }");
  EXPECT_THAT(BuildText(net, parameters).notices,
              ElementsAre(HasSubstr("save_output_param has no effect")));
}

}  // namespace
}  // namespace doppio::test
