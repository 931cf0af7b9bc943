#pragma once

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <random>
#include <vector>

namespace doppio::test {

class Stream {
 public:
  Stream() {
    cudaStream_t stream = nullptr;
    EXPECT_EQ(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0), cudaSuccess);
    stream_.reset(stream);
  }
  cudaStream_t get() const { return stream_.get(); }

 private:
  std::unique_ptr<CUstream_st, decltype(&cudaStreamDestroy)> stream_{nullptr, cudaStreamDestroy};
};

// Device memory that is aligned to 64 bytes and no more, and ends where its allocation does.
class DeviceArray {
 public:
  explicit DeviceArray(size_t bytes) : bytes_(bytes) {
    void* allocation = nullptr;
    EXPECT_EQ(cudaMalloc(&allocation, kSkipped * sizeof(float) + bytes), cudaSuccess);
    allocation_.reset(allocation);
  }
  explicit DeviceArray(const std::vector<float>& values)
      : DeviceArray(values.size() * sizeof(float)) {
    Copy(data(), values.data(), Stream());
  }

  float* data() const { return static_cast<float*>(allocation_.get()) + kSkipped; }

  std::vector<float> ReadAfter(const Stream& stream) const {
    std::vector<float> values(bytes_ / sizeof(float));
    Copy(values.data(), data(), stream);
    return values;
  }

 private:
  void Copy(float* to, const float* from, const Stream& stream) const {
    EXPECT_EQ(cudaMemcpyAsync(to, from, bytes_, cudaMemcpyDefault, stream.get()), cudaSuccess);
    EXPECT_EQ(cudaStreamSynchronize(stream.get()), cudaSuccess);
  }

  static constexpr size_t kSkipped = 16;  // Floats.
  size_t bytes_;
  std::unique_ptr<void, decltype(&cudaFree)> allocation_{nullptr, cudaFree};
};

inline std::vector<float> RandomValues(int64_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<float> values(count);
  for (float& value : values) value = uniform(random);
  return values;
}

// The greatest difference, relative to the greatest expected value or 1. Infinite with a NaN.
inline double RelativeError(const std::vector<float>& actual, const std::vector<double>& expected) {
  double error = 0;
  double scale = 1;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::isnan(actual.at(i))) return INFINITY;
    error = std::max(error, std::abs(actual[i] - expected[i]));
    scale = std::max(scale, std::abs(expected[i]));
  }
  return error / scale;
}

// fp32 rounds at 6e-8, and TF32 at 5e-4.
inline constexpr double kFp32Error = 5e-6;
inline constexpr double kTf32Error = 2e-3;

}  // namespace doppio::test
