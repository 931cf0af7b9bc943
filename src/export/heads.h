#pragma once

#include <optional>
#include <string>
#include <vector>

#include "caffe.pb.h"

// Finds a net's ends: where its data comes in, and which blobs it is trained to give.
namespace doppio {

// Whether the layer brings data into the net.
bool IsSource(const caffe::LayerParameter& layer);
// Whether the layer reads whole images and their labels.
bool IsImageSource(const caffe::LayerParameter& layer);

// Whether the layer compares its first bottom with labels: it is a loss, or an Accuracy.
bool IsScorer(const caffe::LayerParameter& layer);

// Returns the indices of the losses and accuracies of the net's main outputs. That leaves out
// auxiliary classifiers such as GoogLeNet's, whose loss has the same labels as one of more weight.
std::vector<int> MainScorers(const caffe::NetParameter& net);

// Returns the tops that no layer reads, except for accuracies, losses and whatever else is computed
// from labels.
std::vector<std::string> LooseEnds(const caffe::NetParameter& net);

// If a loss in `file` turns `scores` into probabilities, returns a layer that does the same. That
// layer has no name and no top.
std::optional<caffe::LayerParameter> ProbabilitiesFor(const caffe::NetParameter& file,
                                                      const std::string& scores);

}  // namespace doppio
