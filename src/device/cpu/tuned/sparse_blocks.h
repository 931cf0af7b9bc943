#pragma once

#include <algorithm>

#include "device/cpu/tuned/images.h"

namespace doppio::tuned {

// The values that are not 0 of a product's first factor, block by block. They lie at the start of a
// workspace. A term that is left out would add exactly 0, unless the other factor is not finite.
class SparseBlocks {
 public:
  // A panel of the second factor with so many rows stays in L1, where a sparse product needs it.
  static constexpr int64_t kMostDepth = 64;

  // No block has more rows or more depth.
  SparseBlocks(const simd::Kernels& simd, int64_t blocks, int64_t rows, int64_t depth)
      : simd_(&simd),
        blocks_(blocks),
        rows_(rows),
        depth_(depth),
        block_floats_(PaddedStep(rows + 1 + 2 * rows * depth)) {}

  static int64_t PanelWidth(const simd::Kernels& simd) {
    return int64_t{simd::kSparseVectors} * simd.lanes;
  }
  int64_t floats() const { return blocks_ * block_floats_; }

  void List(int64_t block, simd::Rows values, int64_t rows, int64_t depth, float* workspace) const {
    int32_t* starts = StartsOf(block, workspace);
    Term* terms = TermsOf(block, workspace);
    const int64_t width = PanelWidth(*simd_);
    int32_t count = 0;
    for (int64_t row = 0; row < rows; ++row) {
      starts[row] = count;
      const float* line = static_cast<const float*>(values.data) + row * values.step;
      for (int64_t k = 0; k < depth; ++k) {
        // Each value is written, since a branch would be mispredicted.
        terms[count] = {static_cast<int32_t>(k * width), line[k]};
        count += line[k] != 0 ? 1 : 0;
      }
    }
    std::fill(starts + rows, starts + rows_ + 1, count);
  }

  // Whether a sparse product is the faster. It loads a vector for each multiply-add, and so runs at
  // under half the dense rate. Requires: all blocks are listed.
  bool IsSparse(float* workspace) const {
    int64_t terms = 0;
    for (int64_t block = 0; block < blocks_; ++block) terms += StartsOf(block, workspace)[rows_];
    return 3 * terms <= blocks_ * rows_ * depth_;
  }

  // Runs `product` with a block as its first factor.
  void Multiply(int64_t block, float* workspace, simd::SparseProduct product) const {
    product.starts = StartsOf(block, workspace);
    product.terms = TermsOf(block, workspace);
    simd_->gemm.multiply_sparse(product);
  }

 private:
  using Term = simd::SparseProduct::Term;

  int32_t* StartsOf(int64_t block, float* workspace) const {
    return reinterpret_cast<int32_t*>(workspace + block * block_floats_);
  }
  Term* TermsOf(int64_t block, float* workspace) const {
    return reinterpret_cast<Term*>(StartsOf(block, workspace) + rows_ + 1);
  }

  const simd::Kernels* simd_;
  int64_t blocks_;
  int64_t rows_;
  int64_t depth_;
  int64_t block_floats_;
};

}  // namespace doppio::tuned
