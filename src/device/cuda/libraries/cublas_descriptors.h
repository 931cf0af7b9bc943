#pragma once

#include <cublasLt.h>

#include <memory>
#include <string_view>

#include "device/cuda/libraries/cublas_product.h"

// A product in the terms of cuBLASLt. Nothing here needs a device.
namespace doppio::cuda {

// Throws Error unless the call succeeded. `action` completes "cuBLASLt could not".
void CheckCublas(cublasStatus_t status, std::string_view action);

template <typename Object>
using CublasOwner = std::unique_ptr<Object, cublasStatus_t (*)(Object*)>;

// cuBLASLt is column-major, so it sees each of our matrices as its transpose, and computes
// y' = B' A'. So its left operand is our B, and its bias, one value for each row of y', is ours.
struct ProductDescriptors {
  CublasOwner<cublasLtMatmulDescOpaque_t> operation;
  CublasOwner<cublasLtMatrixLayoutOpaque_t> left;
  CublasOwner<cublasLtMatrixLayoutOpaque_t> right;
  CublasOwner<cublasLtMatrixLayoutOpaque_t> result;

  void SetBias(const void* bias) const;
};

ProductDescriptors DescribeProduct(const ProductProblem& problem, ProductInputs inputs);

// What the heuristics may assume and offer.
CublasOwner<cublasLtMatmulPreferenceOpaque_t> DescribePreferences();

}  // namespace doppio::cuda
