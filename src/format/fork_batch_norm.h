#pragma once

#include <cstdint>
#include <map>

#include "format/net_definition.h"

// Intel's and NVIDIA's BatchNorm may own a gain and an offset, which BVLC's leaves to a Scale
// layer.
namespace doppio {

// For each BatchNorm whose top goes to a Scale layer and nowhere else, the index of that layer.
std::map<int, int> FindScales(const caffe::NetParameter& net);

// Whether the layer has a gain and an offset, as its fourth and fifth blobs.
bool OwnsGain(const caffe::BatchNormParameter& settings);

// How many samples share their statistics; 0 for the whole batch.
int64_t StatisticsGroupSize(const caffe::BatchNormParameter& settings);

// Hands the net's bn_stats_batch_size to each BatchNorm, hands Intel's fillers to the Scale layer
// that follows, and freezes the statistics of layers that own a gain. Requires: the layers have
// been selected.
void ResolveForkBatchNorms(NetDefinition& definition);

}  // namespace doppio
