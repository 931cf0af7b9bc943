#pragma once

#include <cstdint>
#include <map>

#include "format/prototxt/net_definition.h"

// Intel's and NVIDIA's BatchNorm may own a gain and an offset, which BVLC's leaves to a Scale
// layer.
namespace doppio {

// For each BatchNorm whose top goes to a Scale layer and nowhere else, the index of that layer.
std::map<int, int> FindScales(const caffe::NetParameter& net);

// Whether the layer has a gain as its fourth blob. An offset follows unless bias_term is false.
bool OwnsGain(const caffe::BatchNormParameter& settings);

// How many samples share their statistics; 0 for the whole batch.
int64_t StatisticsGroupSize(const caffe::BatchNormParameter& settings);

// Hands the net's bn_stats_batch_size to each BatchNorm, and freezes the statistics of those that
// own a gain. Where Intel Caffe gives a BatchNorm a gain, the Scale layer that follows holds it, or
// else the BatchNorm gets scale_bias and use_weight_bias. Requires: the layers have been selected,
// and still name their engines.
void ResolveForkBatchNorms(NetDefinition& definition);

}  // namespace doppio
