#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "comm/compress/compressor.h"

namespace doppio {

// Sends gradients as bfloat16s, in half the bytes. A bucket takes one sum of those, and one of
// floats if anything in it lies in no matrix.
class Bf16Compressor final : public Compressor {
 public:
  explicit Bf16Compressor(std::vector<GradientMatrix> matrices) : matrices_(std::move(matrices)) {}

  void Sum(std::span<float> bucket, int64_t begin, const HostSums& sums) override;

 private:
  std::vector<GradientMatrix> matrices_;
  std::vector<uint16_t> rounded_;  // Never shrinks.
  std::vector<float> exact_;
};

}  // namespace doppio
