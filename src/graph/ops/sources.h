#pragma once

#include <string>

#include "graph/filler.h"
#include "graph/op.h"

// The ops that make data from random numbers or from records.
namespace doppio::ops {

// () -> y, drawn anew for each shard.
struct Fill {
  static const OpType kType;
  Filler filler;
  std::string stream;  // Names the stream of its random numbers.
};

// (bytes, mean) -> y = (crop(mirror(bytes)) - mean) * scale. The mean has one value for each
// channel, or for each element of a record. The crop's size is y's.
struct Transform {
  static const OpType kType;
  float scale = 1;
  bool random_crop = false;  // If false, the crop is the centre.
  bool mirror = false;
  std::string stream;
};

}  // namespace doppio::ops
