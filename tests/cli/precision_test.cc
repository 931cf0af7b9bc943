// --precision on the CPU.

#include <gmock/gmock.h>

#include <cstdlib>

#include "device/cpu/cpu_options.h"
#include "support/tiny_job.h"

namespace doppio::test {
namespace {

using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;

class Precision : public testing::Test {
 protected:
  void SetUp() override {
    if (std::getenv("DOPPIO_TEST_FLAGS") != nullptr) GTEST_SKIP() << "it needs the tuned CPU";
  }

  const TinyJob job_;
};

TEST_F(Precision, Bf16TrainsNearTheWeightsOfFp32) {
  if (!CpuMultipliesBf16()) GTEST_SKIP() << "this CPU has no bfloat16";
  job_.Train("fp32", "", 2);
  const std::string log = job_.Train("bf16", "", 2, "--precision=bf16");
  EXPECT_THAT(log, HasSubstr("_bf16 kernels"));
  EXPECT_THAT(Messages(log, 'W'), testing::IsEmpty());
  const std::vector<float> weights = job_.Weights("bf16_iter_6.caffemodel");
  const std::vector<float> exact = job_.Weights("fp32_iter_6.caffemodel");
  EXPECT_THAT(weights, Pointwise(FloatNear(2e-2F), exact));
  EXPECT_THAT(weights, testing::Not(Pointwise(FloatNear(1e-5F), exact)));
}

TEST_F(Precision, IsFp32AfterOneWarningWhereTheKernelsLackBf16) {
  const Launch launch{.ranks = 2, .environment = "DOPPIO_ISA=baseline"};
  const std::string train = "train --solver=solver.prototxt --set=\"snapshot_prefix: ";
  ASSERT_EQ(job_.Caffe(train + "'fp32'\"", launch).status, 0);
  const ProcessResult result = job_.Caffe(train + "'bf16'\" --precision=bf16", launch);
  ASSERT_EQ(result.status, 0) << result.output;
  EXPECT_THAT(Messages(result.output, 'W'), testing::ElementsAre(HasSubstr("computing in fp32")));
  EXPECT_EQ(job_.Weights("bf16_iter_6.caffemodel"), job_.Weights("fp32_iter_6.caffemodel"));
}

}  // namespace
}  // namespace doppio::test
