// Boxes stand in rows by their distance from the inputs. An edge that skips rows gets a narrow
// place in each, so that it passes between the boxes.

#include "report/net_picture.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "format/prototxt/layer_types.h"
#include "report/html.h"

namespace doppio {
namespace {

constexpr size_t kMostPlaces = 20'000;
constexpr double kBoxHeight = 38;
constexpr double kRowPitch = 58;
constexpr double kBoxGap = 14;
constexpr double kCharacterWidth = 6.4;
constexpr size_t kLongestCaption = 56;

// A box, or where an edge crosses a row.
struct GraphPlace {
  const DrawnLayer* layer = nullptr;
  std::string types;
  int row = 0;
  std::set<int> parents;
  int origin = -1;  // For a crossing, the box that the edge comes from.
  int onward = -1;  // The crossing that carries its output to the next row.
  double x = 0;     // The horizontal position of its middle.

  std::string Detail() const { return types + (layer->shape.empty() ? "" : "  " + layer->shape); }
  double Width() const {
    if (layer == nullptr) return 0;
    const size_t characters = std::max(layer->name.size() * 8 / 7, Detail().size());
    return 16 + kCharacterWidth * static_cast<double>(std::min(characters, kLongestCaption + 6));
  }
};

std::vector<GraphPlace> ConnectLayers(const std::vector<DrawnLayer>& layers) {
  std::vector<GraphPlace> places;
  std::map<std::string, int> writers;
  const auto carried = [&](const int box, int row) {
    int place = box;
    while (places[place].row < row) {
      if (places[place].onward < 0) {
        places[place].onward = static_cast<int>(places.size());
        places.push_back({.row = places[place].row + 1, .parents = {place}, .origin = box});
      }
      place = places[place].onward;
    }
    return place;
  };
  for (const DrawnLayer& layer : layers) {
    if (places.size() > kMostPlaces) return {};
    if (layer.bottoms.size() == 1 && layer.tops == layer.bottoms &&
        writers.contains(layer.tops[0])) {
      places[writers[layer.tops[0]]].types += ", " + layer.type;
      continue;
    }
    GraphPlace box{&layer, layer.type};
    for (const std::string& bottom : layer.bottoms) {
      if (writers.contains(bottom)) box.row = std::max(box.row, places[writers[bottom]].row + 1);
    }
    for (const std::string& bottom : layer.bottoms) {
      if (writers.contains(bottom)) box.parents.insert(carried(writers[bottom], box.row - 1));
    }
    for (const std::string& top : layer.tops) writers[top] = static_cast<int>(places.size());
    places.push_back(box);
  }
  return places;
}

// Sets the x of each place in a row: below the middle of its parents, as far as its neighbours
// allow. Boxes give way less than crossings, so a chain of layers stays straight.
void SpreadRow(std::vector<GraphPlace>& places, std::vector<int> row) {
  for (const int index : row) {
    GraphPlace& place = places[index];
    for (const int parent : place.parents) {
      const bool looks_past = place.layer != nullptr && places[parent].layer == nullptr;
      place.x += places[looks_past ? places[parent].origin : parent].x / std::ssize(place.parents);
    }
  }
  std::ranges::stable_sort(row, {}, [&](int index) {
    return std::pair(places[index].x, places[index].layer == nullptr);
  });
  // Runs of places that touch, each moved to where its members want it on average.
  struct Run {
    size_t first;
    double pull;
    double weight;
  };
  std::vector<Run> runs;
  std::vector<double> packed;
  double edge = 0;
  for (const int index : row) {
    const GraphPlace& place = places[index];
    const double weight = place.layer != nullptr ? 1 : 1e-3;
    packed.push_back(edge + place.Width() / 2);
    edge += place.Width() + kBoxGap;
    Run run{packed.size() - 1, weight * (place.x - packed.back()), weight};
    while (!runs.empty() && runs.back().pull / runs.back().weight > run.pull / run.weight) {
      run = {runs.back().first, runs.back().pull + run.pull, runs.back().weight + run.weight};
      runs.pop_back();
    }
    runs.push_back(run);
  }
  size_t end = row.size();
  for (; !runs.empty(); runs.pop_back()) {
    const auto [first, pull, weight] = runs.back();
    for (; end > first; --end) places[row[end - 1]].x = packed[end - 1] + pull / weight;
  }
}

std::string CaptionOf(const std::string& text) {
  if (text.size() <= kLongestCaption) return HtmlText(text);
  size_t end = kLongestCaption - 1;
  while (end > 0 && (static_cast<unsigned char>(text[end]) & 0xC0) == 0x80) --end;
  return HtmlText(text.substr(0, end)) + "&#8230;";
}

std::string BoxOf(const GraphPlace& place) {
  const std::string& type = place.layer->type;
  const bool learns = HasFlag(type, LayerFlags::kProduct);
  const bool scores = HasFlag(type, LayerFlags::kLoss | LayerFlags::kMetric);
  const char* color = place.parents.empty() ? "c2" : scores ? "c1" : learns ? "c0" : "plain";
  const double top = place.row * kRowPitch;
  return fmt::format(
      R"(<g class="box {0}"><title>{1}: {2}</title>)"
      R"(<rect x="{3:.1f}" y="{4}" width="{5:.1f}" height="{6}" rx="6"/>)"
      R"(<text class="name" x="{7:.1f}" y="{8}">{9}</text><text x="{7:.1f}" y="{10}">{11}</text></g>)",
      color, HtmlText(place.layer->name), HtmlText(place.Detail()), place.x - place.Width() / 2,
      top, place.Width(), kBoxHeight, place.x, top + 16, CaptionOf(place.layer->name), top + 30,
      CaptionOf(place.Detail()));
}

}  // namespace

std::string NetPicture(const std::vector<DrawnLayer>& layers) {
  std::vector<GraphPlace> places = ConnectLayers(layers);
  if (places.empty()) return fmt::format("<p>{} layers are too many to draw.</p>", layers.size());
  std::map<int, std::vector<int>> rows;
  for (int index = 0; index < std::ssize(places); ++index) rows[places[index].row].push_back(index);
  for (const auto& [number, row] : rows) SpreadRow(places, row);

  std::string edges;
  std::string boxes;
  double left = 0;
  double right = 0;
  for (const GraphPlace& place : places) {
    const double top = place.row * kRowPitch;
    const double from = top - kRowPitch + kBoxHeight;
    for (const int parent : place.parents) {
      edges += fmt::format("M{0:.1f} {1}C{0:.1f} {2} {3:.1f} {2} {3:.1f} {4}", places[parent].x,
                           from, (from + top) / 2, place.x, top);
    }
    if (place.layer != nullptr) {
      boxes += BoxOf(place);
    } else {
      edges += fmt::format("v{}", kBoxHeight);
    }
    left = std::min(left, place.x - place.Width() / 2 - 2);
    right = std::max(right, place.x + place.Width() / 2 + 2);
  }
  const double height = rows.rbegin()->first * kRowPitch + kBoxHeight + 4;
  return fmt::format(R"(<svg class="net" width="{0:.0f}" viewBox="{1:.0f} -2 {0:.0f} {2}" )"
                     R"(role="img" aria-label="The net's layers"><path d="{3}"/>{4}</svg>)",
                     right - left, left, height, edges, boxes);
}

}  // namespace doppio
