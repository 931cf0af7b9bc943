// The stand-ins are evidence only if they notice mistakes.
#include <gtest/gtest.h>

#include "device/cuda/libraries/cublas_descriptors.h"
#include "device/cuda/libraries/cudnn_engines.h"
#include "device/cuda/libraries/cudnn_operations.h"
#include "sim/libraries/convolution_cases.h"
#include "sim/libraries/device_array.h"

namespace doppio::test {
namespace {

using cuda::CudnnDescriptor;

class StandInDeathTest : public ::testing::Test {
 protected:
  // OpenBLAS has threads, which a plain fork would lose.
  StandInDeathTest() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

CudnnDescriptor UnfinishedTensor() {
  return CudnnDescriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .Set(CUDNN_ATTR_TENSOR_UNIQUE_ID, int64_t{1})
      .Set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_DATA_FLOAT)
      .Set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, int64_t{16})
      .SetAll<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS, std::vector<int64_t>(4, 1));
}

TEST_F(StandInDeathTest, CudnnRejectsBadAttributes) {
  CudnnDescriptor tensor = UnfinishedTensor();
  const std::vector<int64_t> three(3, 1);
  EXPECT_DEATH(tensor.Set(CUDNN_ATTR_TENSOR_UNIQUE_ID, 1.0F), "has another type");
  EXPECT_DEATH(tensor.SetAll<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID, three), "cannot have 3");
  EXPECT_DEATH(tensor.Set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, int64_t{2}), "does not belong");
  EXPECT_DEATH(tensor.Finalize(), "is required");
  EXPECT_DEATH(tensor.SetAll<int64_t>(CUDNN_ATTR_TENSOR_STRIDES, three).Finalize(), "needs 4");
}

TEST_F(StandInDeathTest, CudnnRejectsCallsOutOfOrder) {
  CudnnDescriptor tensor = UnfinishedTensor();
  CudnnDescriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  EXPECT_DEATH(operation.Set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, tensor), "used before it is");
  EXPECT_DEATH(tensor.Get<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID), "read before it is");
  tensor.SetAll<int64_t>(CUDNN_ATTR_TENSOR_STRIDES, std::vector<int64_t>(4, 1)).Finalize();
  EXPECT_DEATH(tensor.Set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, true), "changed after");
  cudnnBackendDescriptor_t gone = UnfinishedTensor().get();
  EXPECT_DEATH(cudnnBackendFinalize(gone), "was destroyed");
}

TEST_F(StandInDeathTest, CudnnRejectsShapesThatDoNotFit) {
  ConvolutionProblem problem = Forward({2, 4, 5, 5}, 6, {}, /*groups=*/4);
  EXPECT_DEATH(cuda::DescribeOperations(problem), "no whole number of groups");
  problem.groups = 1;
  problem.window.columns.pad = 1;
  EXPECT_DEATH(cuda::DescribeOperations(problem), "extent of y on axis 3");
}

TEST_F(StandInDeathTest, CudnnRejectsBadMemory) {
  cudnnHandle_t handle = nullptr;
  ASSERT_EQ(cudnnCreate(&handle), CUDNN_STATUS_SUCCESS);
  const Stream stream;
  ASSERT_EQ(cudnnSetStream(handle, stream.get()), CUDNN_STATUS_SUCCESS);
  ConvolutionProblem problem = Forward({1, 4, 4, 4}, 4, {});
  problem.bias = true;
  const cuda::CudnnEngine engine = cuda::ChooseEngine({.handle = handle}, problem);
  const DeviceArray arena(2048);
  float* const base = arena.data() + 48;  // Aligned to 256 bytes.
  const cuda::ConvolutionMemory good{base, base + 64, base + 128, base + 192, base + 256};
  const auto run = [&](auto spoil, bool with_bias = true) {
    cuda::ConvolutionMemory memory = good;
    spoil(memory);
    return cudnnBackendExecute(handle, engine.plan.get(),
                               cuda::DescribeMemory(memory, with_bias).get());
  };
  EXPECT_DEATH(run([](auto&) {}, /*with_bias=*/false), "lacks UID");
  EXPECT_DEATH(run([](auto& m) { m.x = static_cast<float*>(m.x) + 4; }), "not aligned as declared");
  EXPECT_DEATH(run([](auto& m) { m.y = static_cast<float*>(m.x) + 16; }), "overlaps");
  EXPECT_DEATH(run([&](auto& m) { m.y = base + 448; }), "a tensor of cuDNN");
  EXPECT_DEATH(run([&](auto& m) { m.workspace = base + 272; }), "workspace is not aligned");
  EXPECT_DEATH(run([&](auto& m) { m.workspace = base + 448; }), "cuDNN's workspace");
  EXPECT_EQ(run([](auto&) {}), CUDNN_STATUS_SUCCESS);
  EXPECT_EQ(cudaStreamSynchronize(stream.get()), cudaSuccess);
  EXPECT_EQ(cudnnDestroy(handle), CUDNN_STATUS_SUCCESS);
}

TEST_F(StandInDeathTest, CublasRejectsBadCalls) {
  cublasLtHandle_t handle = nullptr;
  ASSERT_EQ(cublasLtCreate(&handle), CUBLAS_STATUS_SUCCESS);
  const cuda::ProductDescriptors product =
      cuda::DescribeProduct({2, 3, 16}, cuda::ProductInputs::kFp32);
  cublasLtMatmulDesc_t operation = product.operation.get();
  cublasLtMatrixLayout_t result = product.result.get();
  const int64_t wide = CUBLAS_OP_T;
  EXPECT_DEATH(
      cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &wide, sizeof(wide)),
      "has 4 bytes, not 8");

  cublasLtMatmulHeuristicResult_t choice{};
  int count = 0;
  const auto ask = [&](cublasLtMatrixLayout_t left, cublasLtMatrixLayout_t right) {
    return cublasLtMatmulAlgoGetHeuristic(handle, operation, left, right, result, result,
                                          cuda::DescribePreferences().get(), 1, &choice, &count);
  };
  EXPECT_DEATH(ask(product.right.get(), product.left.get()), "make no product");
  ASSERT_EQ(ask(product.left.get(), product.right.get()), CUBLAS_STATUS_SUCCESS);

  const DeviceArray arena(1024);
  float* const base = arena.data();
  const auto run = [&](const float* a, size_t workspace_bytes) {
    const float one = 1;
    cublasLtMatmul(handle, operation, &one, a, product.left.get(), base, product.right.get(), &one,
                   base, result, base, result, &choice.algo, base, workspace_bytes, nullptr);
  };
  EXPECT_DEATH(run(base + 1, choice.workspaceSize), "A is not aligned");
  EXPECT_DEATH(run(base + 240, choice.workspaceSize), "cuBLASLt's A");
  EXPECT_DEATH(run(base, choice.workspaceSize - 1), "workspace is too small");
  EXPECT_DEATH(run(base, choice.workspaceSize), "workspace is not aligned to 256");
  EXPECT_EQ(cublasLtDestroy(handle), CUBLAS_STATUS_SUCCESS);
  EXPECT_DEATH(run(base, 0), "was destroyed");
}

}  // namespace
}  // namespace doppio::test
