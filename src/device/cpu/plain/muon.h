#pragma once

#include <cstdint>

#include "device/cpu/simd/kernels.h"
#include "device/muon_step.h"

namespace doppio::plain {

// Muon's update of one matrix. Its bits depend on neither the threads nor the instruction set.
class MuonMatrix {
 public:
  MuonMatrix(const MuonShape& shape, const simd::UpdateKernels& kernels, int threads);

  int64_t workspace_floats() const;
  // The multiplications of one step of the iteration.
  double cost() const;

  // `update` points to the start of the blob, and `workspace` is aligned for doubles.
  void Update(const simd::WeightUpdate& update, float* workspace) const;

 private:
  template <typename Body>
  void ForEachElement(int64_t strip, const Body& body) const;
  float StartDirection(const simd::WeightUpdate& u, float* y, simd::BlobSquares* sums) const;
  void Gram(const float* x, int64_t depth, float* gram) const;
  void Iterate(const float* y, float* gram, float* polynomial, float* next) const;

  MuonShape shape_;
  const simd::UpdateKernels& kernels_;
  int threads_;
  int64_t length_;  // The rows of the direction Y.
  int64_t width_;   // Its columns.
  int64_t padded_;  // Its columns with the zeros that make them whole vectors.
  int64_t step_;    // The floats from row to row, of all matrices in the workspace.
  int64_t strips_;
};

}  // namespace doppio::plain
