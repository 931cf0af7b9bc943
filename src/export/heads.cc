#include "export/heads.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>

#include "format/prototxt/layer_types.h"

namespace doppio {

bool IsScorer(const caffe::LayerParameter& layer) {
  return layer.bottom_size() >= 2 && HasFlag(layer.type(), LayerFlags::kLoss | LayerFlags::kMetric);
}

std::vector<int> MainScorers(const caffe::NetParameter& net) {
  std::map<std::string, float> weight_of_scores;
  std::map<std::string, float> heaviest_of_labels;
  for (const caffe::LayerParameter& layer : net.layer()) {
    if (!IsScorer(layer) || HasFlag(layer.type(), LayerFlags::kMetric)) continue;
    const float weight = layer.loss_weight().empty() ? 1 : layer.loss_weight(0);
    for (float* most : {&weight_of_scores[layer.bottom(0)], &heaviest_of_labels[layer.bottom(1)]}) {
      *most = std::max(*most, weight);
    }
  }
  std::vector<int> scorers;
  for (int index = 0; index < net.layer_size(); ++index) {
    const caffe::LayerParameter& layer = net.layer(index);
    if (!IsScorer(layer)) continue;
    const auto weight = weight_of_scores.find(layer.bottom(0));
    if (weight == weight_of_scores.end() || weight->second >= heaviest_of_labels[layer.bottom(1)]) {
      scorers.push_back(index);
    }
  }
  return scorers;
}

bool IsImageSource(const caffe::LayerParameter& layer) {
  return HasFlag(layer.type(), LayerFlags::kGivesImages);
}

bool IsSource(const caffe::LayerParameter& layer) {
  return layer.bottom().empty() && !layer.top().empty() &&
         !HasFlag(layer.type(), LayerFlags::kGivesParameter);
}

std::vector<std::string> LooseEnds(const caffe::NetParameter& net) {
  std::set<std::string> labels;
  for (const caffe::LayerParameter& layer : net.layer()) {
    if (IsScorer(layer)) labels.insert(layer.bottom(1));
    if (IsImageSource(layer) && layer.top_size() > 1) labels.insert(layer.top(1));
  }
  std::set<std::string> tainted;
  std::vector<std::string> ends;
  for (const caffe::LayerParameter& layer : net.layer()) {
    bool scores = IsScorer(layer);
    for (const std::string& bottom : layer.bottom()) {
      scores |= tainted.contains(bottom);
      std::erase(ends, bottom);
    }
    for (int i = 0; i < layer.top_size(); ++i) {
      const std::string& top = layer.top(i);
      const bool has_loss_weight = i < layer.loss_weight_size() && layer.loss_weight(i) != 0;
      if (scores || (IsSource(layer) && i > 0 && labels.contains(top))) {
        tainted.insert(top);
      } else if (!IsSource(layer) && !has_loss_weight) {
        ends.push_back(top);
      }
    }
  }
  return ends;
}

std::optional<caffe::LayerParameter> ProbabilitiesFor(const caffe::NetParameter& file,
                                                      const std::string& scores) {
  for (const caffe::LayerParameter& loss : file.layer()) {
    if (!IsScorer(loss) || loss.bottom(0) != scores) continue;
    caffe::LayerParameter layer;
    layer.add_bottom(scores);
    layer.set_phase(caffe::TEST);
    if (loss.type() == "SigmoidCrossEntropyLoss") {
      layer.set_type("Sigmoid");
      return layer;
    }
    if (loss.type() != "SoftmaxWithLoss" && loss.type() != "InfogainLoss") continue;
    layer.set_type("Softmax");
    const int axis = loss.type() == "InfogainLoss" ? loss.infogain_loss_param().axis()
                                                   : loss.softmax_param().axis();
    if (axis != 1) layer.mutable_softmax_param()->set_axis(axis);
    return layer;
  }
  return std::nullopt;
}

}  // namespace doppio
