#pragma once

#include <cstdint>
#include <vector>

#include "graph/op.h"

// The ops that reorder the elements of their input, or choose among them.
namespace doppio::ops {

// (x) -> y, whose axis i is x's axis order[i]. Each may have either layout.
struct Permute {
  static const OpType kType;
  std::vector<int> order;
};

// (x, indices) -> y, whose entry j along `axis` is x's entry indices[j].
struct Gather {
  static const OpType kType;
  static constexpr int kPadding = -1;
  int axis = 0;
  bool pads = false;  // The index kPadding stands for zeros.
};

// (y, indices) -> x, the transpose: entries with the same index are added, in order.
struct Scatter {
  static const OpType kType;
  Gather gather;
};

// (x) -> indices, values: the k largest along `axis`, in falling order.
struct TopK {
  static const OpType kType;
  int axis = 1;
  int64_t k = 1;
};

}  // namespace doppio::ops
