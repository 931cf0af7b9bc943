#pragma once

#include <optional>
#include <string>
#include <vector>

#include "caffe.pb.h"

// Tells a net's ends: where its data comes in, and which blobs it is trained to give.
namespace doppio {

// Whether the layer brings data into the net; the second, whether that is images and their labels.
bool IsSource(const caffe::LayerParameter& layer);
bool IsImageSource(const caffe::LayerParameter& layer);

// Whether the layer compares its first bottom with labels: it is a loss, or an Accuracy.
bool IsScorer(const caffe::LayerParameter& layer);

// The scorers of what a net is for, in its order. That leaves out auxiliary classifiers such as
// GoogLeNet's, whose loss has the same labels as one that weighs more.
std::vector<int> MainScorers(const caffe::NetParameter& net);

// The tops that no layer takes, but for scores, losses and whatever else comes of labels.
std::vector<std::string> LooseEnds(const caffe::NetParameter& net);

// The layer that makes probabilities of `scores`, if a loss of the file does so within. It has no
// name and no top.
std::optional<caffe::LayerParameter> ProbabilitiesFor(const caffe::NetParameter& file,
                                                      const std::string& scores);

}  // namespace doppio
