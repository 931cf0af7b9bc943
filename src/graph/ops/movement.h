#pragma once

#include <cstdint>
#include <vector>

#include "graph/op.h"

// The ops that rename, copy, join and cut data.
namespace doppio::ops {

// (x) -> y, the same bytes under another shape. It costs nothing: no step runs it.
struct View {
  static const OpType kType;
  bool blocks_gradient = false;
};

// (x) -> y, the same values in y's layout and type.
struct Copy {
  static const OpType kType;
};

// ([x]...) -> y. An absent input stands for zeros.
struct Concat {
  static const OpType kType;
  int axis = 1;
  std::vector<int64_t> sizes;
};

// (x) -> [y]...
struct Slice {
  static const OpType kType;
  int axis = 1;
  std::vector<int64_t> sizes;
};

}  // namespace doppio::ops
