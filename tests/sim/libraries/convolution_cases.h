#pragma once

#include <string>
#include <vector>

#include "device/cuda/libraries/cudnn_convolution.h"

namespace doppio::test {

inline ConvolutionProblem Forward(const Shape& x, int64_t filters, const Window& window,
                                  int64_t groups = 1) {
  const auto extent = [](int64_t in, const WindowAxis& axis) {
    return (in + 2 * axis.pad - (axis.size - 1) * axis.dilation - 1) / axis.stride + 1;
  };
  return {.x = x,
          .y = {x[0], filters, extent(x[2], window.rows), extent(x[3], window.columns)},
          .window = window,
          .groups = groups};
}

inline Window Square(const WindowAxis& axis) { return {axis, axis}; }

struct ConvolutionCase {
  std::string why;
  ConvolutionProblem problem;
};

inline std::vector<ConvolutionCase> AwkwardConvolutions() {
  return {
      {"one element", Forward({1, 1, 1, 1}, 1, {})},
      {"one channel in", Forward({2, 1, 8, 7}, 4, Square({.size = 5}))},
      {"one channel out", Forward({2, 3, 5, 4}, 1, Square({.size = 3, .pad = 1}))},
      {"one pixel out", Forward({3, 5, 3, 3}, 8, Square({.size = 3}))},
      {"one row", Forward({2, 3, 1, 9}, 4, {{}, {.size = 3}})},
      {"axes that differ in everything", Forward({2, 3, 9, 11}, 8, {{3, 2, 1, 1}, {2, 3, 2, 2}})},
      {"pixels that a stride skips", Forward({2, 4, 8, 8}, 5, Square({.size = 1, .stride = 3}))},
      {"windows wholly in the padding", Forward({1, 2, 3, 3}, 4, Square({.size = 1, .pad = 2}))},
      {"groups", Forward({2, 6, 5, 6}, 4, Square({.size = 3, .pad = 1}), 2)},
      {"depthwise", Forward({2, 5, 6, 5}, 10, Square({.size = 3, .stride = 2, .pad = 1}), 5)},
  };
}

// Every pass, layout and epilogue of each.
inline std::vector<ConvolutionCase> AllVariants(const std::vector<ConvolutionCase>& cases) {
  using enum ConvolutionProblem::Pass;
  const ConvolutionCase variants[] = {
      {"forward", {}},
      {"bias", {.bias = true}},
      {"ReLU", {.relu = true}},
      {"bias and ReLU", {.bias = true, .relu = true}},
      {"data gradient", {.pass = kDataGradient}},
      {"added data gradient", {.pass = kDataGradient, .accumulate = true}},
      {"weight gradient", {.pass = kWeightGradient}},
  };
  std::vector<ConvolutionCase> all;
  for (const auto& [why, geometry] : cases) {
    for (auto [name, problem] : variants) {
      problem.x = geometry.x;
      problem.y = geometry.y;
      problem.window = geometry.window;
      problem.groups = geometry.groups;
      name.append(" with ").append(why);
      all.push_back({name + ", channels last", problem});
      problem.channels_last = false;
      all.push_back({name + ", row-major", problem});
    }
  }
  return all;
}

}  // namespace doppio::test
