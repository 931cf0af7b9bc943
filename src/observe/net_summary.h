#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "format/prototxt/net_definition.h"
#include "layers/net_outline.h"
#include "runtime/devices/memory_need.h"

namespace doppio {

// What `caffe check --model` prints.
struct NetSummary {
  struct Blob {
    std::string name;
    Shape shape;
  };
  struct Layer {
    std::string name;
    std::string type;
    std::vector<Blob> tops;
    int64_t parameters = 0;  // Includes shared parameters.
    double flops = 0;
  };

  std::string name;
  std::string phase;
  std::vector<Layer> layers;
  std::vector<Blob> outputs;  // The tops that no layer consumes.
  int64_t parameters = 0;     // A shared one counts once.
  double flops = 0;           // The forward FLOPs of products and convolutions, for one batch.
  bool backward = false;      // Whether `memory` includes the backward pass.
  MemoryNeed memory;
};

// Returns the net's summary, with all but `backward` and `memory` filled in.
NetSummary Summarize(const NetDefinition& definition, const NetOutline& outline);

std::string ToTable(const NetSummary& summary);
std::string ToJson(const NetSummary& summary);

}  // namespace doppio
