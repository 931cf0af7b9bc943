#include "report/chart.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/text.h"
#include "report/html.h"

namespace doppio {
namespace {

constexpr double kChartWidth = 520;
constexpr double kChartHeight = 270;
constexpr double kPlotLeft = 58;
constexpr double kPlotRight = kChartWidth - 22;
constexpr double kPlotTop = 10;
constexpr double kPlotBottom = kChartHeight - 38;
constexpr size_t kMostMarkers = 40;
constexpr size_t kMostPoints = 150;  // Longer curves show the mean and the range of each stretch.
constexpr double kLargestDrawn = 1e100;

bool IsDrawn(double value) { return std::abs(value) < kLargestDrawn; }

// Maps values to pixels.
class ChartAxis {
 public:
  void Cover(double value) {
    low_ = std::min(low_, value);
    high_ = std::max(high_, value);
  }

  // Lays the axis out between the pixels `from` and `to`, with its ends rounded to ticks if
  // `rounds`. Ticks are at least `least_step` apart, which keeps iterations whole.
  void LayOut(double from, double to, bool rounds, double least_step) {
    from_ = from;
    to_ = to;
    if (low_ > high_) low_ = high_ = 0;
    logarithmic_ = rounds && low_ > 0 && high_ > 300 * low_;
    if (logarithmic_) {
      low_ = std::log10(low_);
      high_ = std::log10(high_);
      least_step = 1;
    }
    if (high_ - low_ <= 1e-4 * std::abs(high_) + 1e-30) {
      const double margin = std::max(high_ == 0 ? 1 : std::abs(high_) / 10, least_step);
      low_ -= low_ == 0 ? 0 : margin;
      high_ += margin;
    }
    const double rough = (high_ - low_) / 6;
    const double unit = std::pow(10, std::floor(std::log10(rough)));
    step_ = std::max(least_step, unit * (rough > 5 * unit ? 10 : rough > 2 * unit ? 5 : 2));
    if (!rounds) return;
    low_ = std::floor(low_ / step_) * step_;
    high_ = std::ceil(high_ / step_) * step_;
  }

  double At(double value) const {
    const double place = logarithmic_ ? std::log10(value) : value;
    return from_ + (place - low_) / (high_ - low_) * (to_ - from_);
  }

  std::vector<double> Ticks() const {
    std::vector<double> ticks;
    for (auto i = std::llround(std::ceil(low_ / step_ - 1e-6)); i <= high_ / step_ + 1e-6; ++i) {
      ticks.push_back(logarithmic_ ? std::pow(10, i * step_) : i * step_);
    }
    return ticks;
  }

 private:
  double low_ = std::numeric_limits<double>::infinity();
  double high_ = -low_;
  double step_ = 1;
  double from_ = 0;
  double to_ = 1;
  bool logarithmic_ = false;
};

// Neighbouring values, as one point.
struct CurvePoint {
  double iteration = 0;
  double mean = 0;
  double low = std::numeric_limits<double>::infinity();
  double high = -low;
  int count = 0;
};

std::vector<CurvePoint> PointsOf(const Metrics::Values& values) {
  const auto per_point = static_cast<int>((values.size() + kMostPoints - 1) / kMostPoints);
  std::vector<CurvePoint> points;
  for (const auto& [iteration, value] : values) {
    if (!IsDrawn(value)) continue;
    if (points.empty() || points.back().count == per_point) points.emplace_back();
    CurvePoint& point = points.back();
    ++point.count;
    point.iteration += (static_cast<double>(iteration) - point.iteration) / point.count;
    point.mean += (value - point.mean) / point.count;
    point.low = std::min(point.low, value);
    point.high = std::max(point.high, value);
  }
  return points;
}

std::string GridOf(const ChartAxis& x, const ChartAxis& y) {
  std::string svg;
  for (const double tick : y.Ticks()) {
    svg +=
        fmt::format(R"(<path class="grid" d="M{} {:.1f}H{}"/>)", kPlotLeft, y.At(tick), kPlotRight);
    svg += fmt::format(R"(<text x="{}" y="{:.1f}" text-anchor="end">{}</text>)", kPlotLeft - 8,
                       y.At(tick) + 4, ShortNumber(tick));
  }
  for (const double tick : x.Ticks()) {
    svg += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", x.At(tick),
                       kPlotBottom + 17, ShortNumber(tick));
  }
  return svg + fmt::format(R"(<text x="{}" y="{}" text-anchor="middle">iteration</text>)",
                           (kPlotLeft + kPlotRight) / 2, kChartHeight - 4);
}

std::string LineOf(const Curve& curve, const ChartAxis& x, const ChartAxis& y) {
  const std::vector<CurvePoint> points = PointsOf(*curve.values);
  std::string line;
  std::string upper;
  std::string lower;
  std::string markers;
  for (const CurvePoint& point : points) {
    const double across = x.At(point.iteration);
    line += fmt::format("{:.1f},{:.1f} ", across, y.At(point.mean));
    upper += fmt::format("{:.1f},{:.1f} ", across, y.At(point.high));
    lower.insert(0, fmt::format("{:.1f},{:.1f} ", across, y.At(point.low)));
    // Where they would crowd, markers show only under the pointer.
    markers += fmt::format(
        R"(<circle{} cx="{:.1f}" cy="{:.1f}" r="3"><title>{}: {} at {:.0f}</title></circle>)",
        points.size() > kMostMarkers ? R"( class="shy")" : "", across, y.At(point.mean),
        HtmlText(curve.label), ShortNumber(point.mean), point.iteration);
  }
  const std::string band = curve.values->size() > kMostPoints
                               ? fmt::format(R"(<polygon points="{}{}"/>)", upper, lower)
                               : "";
  if (curve.best != nullptr && IsDrawn(curve.best->second)) {
    markers += fmt::format(R"(<circle class="best" cx="{:.1f}" cy="{:.1f}" r="7"/>)",
                           x.At(static_cast<double>(curve.best->first)), y.At(curve.best->second));
  }
  return fmt::format(R"(<g class="curve c{}{}">{}<polyline points="{}"/>{}</g>)", curve.color,
                     curve.dashed ? " dashed" : "", band, line, markers);
}

}  // namespace

std::string Chart(const std::string& title, const std::vector<Curve>& curves, int64_t first,
                  int64_t last) {
  ChartAxis x;
  ChartAxis y;
  for (const int64_t end : {first, last}) x.Cover(static_cast<double>(end));
  for (const Curve& curve : curves) {
    for (const auto& [iteration, value] : *curve.values) {
      if (IsDrawn(value)) y.Cover(value);
    }
  }
  if (title.ends_with(" per second")) y.Cover(0);  // From 0, so that jitter does not look large.
  x.LayOut(kPlotLeft, kPlotRight, /*rounds=*/false, /*least_step=*/1);
  y.LayOut(kPlotBottom, kPlotTop, /*rounds=*/true, /*least_step=*/0);
  std::string svg = GridOf(x, y);
  std::string legend;
  for (const Curve& curve : curves) {
    svg += LineOf(curve, x, y);
    const std::string best =
        curve.best == nullptr
            ? ""
            : fmt::format(", best <b>{}</b> at {}", ShortNumber(curve.best->second),
                          Grouped(static_cast<double>(curve.best->first)));
    legend += fmt::format(R"(<li><i class="c{}{}"></i>{} <b>{}</b>{}</li>)", curve.color,
                          curve.dashed ? " dashed" : "", HtmlText(curve.label),
                          ShortNumber(curve.values->rbegin()->second), best);
  }
  return fmt::format(R"(<figure><h2>{0}</h2><ul class="legend">{1}</ul>)"
                     R"(<svg viewBox="0 0 {2} {3}" role="img" aria-label="{0}">{4}</svg></figure>)"
                     "\n",
                     HtmlText(title), legend, kChartWidth, kChartHeight, svg);
}

}  // namespace doppio
