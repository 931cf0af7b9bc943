#include <gmock/gmock.h>

#include <array>

#include "device/cuda/libraries/cudnn_convolution.h"
#include "sim/libraries/convolution_cases.h"
#include "sim/libraries/cudnn_engines.h"
#include "sim/libraries/device_array.h"
#include "sim/simulator.h"
#include "support/expect_error.h"

namespace doppio::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using Pass = ConvolutionProblem::Pass;

Shape FiltersOf(const ConvolutionProblem& p) {
  return {p.y[1], p.x[1] / p.groups, p.window.rows.size, p.window.columns.size};
}

std::array<int64_t, 4> Coordinates(const Shape& s, int64_t i) {
  return {i / s.CountFrom(1), i / s.CountFrom(2) % s[1], i / s[3] % s[2], i % s[3]};
}

int64_t Offset(const Shape& s, bool channels_last, const std::array<int64_t, 4>& at) {
  const auto [n, c, h, w] = at;
  return channels_last ? ((n * s[2] + h) * s[3] + w) * s[1] + c
                       : ((n * s[1] + c) * s[2] + h) * s[3] + w;
}

// Calls visit(offset in x, in the filters, in y) for each product of the convolution.
template <typename Visit>
void ForEachTerm(const ConvolutionProblem& p, Visit visit) {
  const Shape filters = FiltersOf(p);
  const auto& [rows, columns] = p.window;
  for (int64_t i = 0; i < p.y.Count(); ++i) {
    const auto [n, k, row, column] = Coordinates(p.y, i);
    for (int64_t j = 0; j < filters.CountFrom(1); ++j) {
      const auto [zero, c, r, s] = Coordinates(filters, j);
      const int64_t h = row * rows.stride - rows.pad + r * rows.dilation;
      const int64_t w = column * columns.stride - columns.pad + s * columns.dilation;
      if (h < 0 || h >= p.x[2] || w < 0 || w >= p.x[3]) continue;
      const int64_t channel = k / (p.y[1] / p.groups) * filters[1] + c;
      visit(Offset(p.x, p.channels_last, {n, channel, h, w}),
            Offset(filters, p.channels_last, {k, c, r, s}),
            Offset(p.y, p.channels_last, {n, k, row, column}));
    }
  }
}

struct Operands {
  std::vector<float> x, filters, y, bias;
};

std::vector<double> Reference(const ConvolutionProblem& p, const Operands& in, bool epilogue) {
  if (p.pass == Pass::kDataGradient) {
    std::vector<double> dx(in.x.size());
    if (p.accumulate) dx.assign(in.x.begin(), in.x.end());
    ForEachTerm(p, [&](auto x, auto f, auto y) { dx[x] += double{in.filters[f]} * in.y[y]; });
    return dx;
  }
  if (p.pass == Pass::kWeightGradient) {
    std::vector<double> df(in.filters.size());
    ForEachTerm(p, [&](auto x, auto f, auto y) { df[f] += double{in.x[x]} * in.y[y]; });
    return df;
  }
  std::vector<double> out(in.y.size());
  ForEachTerm(p, [&](auto x, auto f, auto y) { out[y] += double{in.x[x]} * in.filters[f]; });
  for (int64_t i = 0; epilogue && i < p.y.Count(); ++i) {
    const auto at = Coordinates(p.y, i);
    double& value = out[Offset(p.y, p.channels_last, at)];
    if (p.bias) value += in.bias[at[1]];
    if (p.relu) value = std::max(value, 0.0);
  }
  return out;
}

double ErrorOfRun(const cuda::Cudnn& cudnn, const Stream& stream, const ConvolutionProblem& p) {
  const Operands in{RandomValues(p.x.Count(), 1), RandomValues(FiltersOf(p).Count(), 2),
                    RandomValues(p.y.Count(), 3), RandomValues(p.y[1], 4)};
  const cuda::CudnnConvolution convolution(cudnn, p);
  const DeviceArray x(in.x);
  const DeviceArray filters(in.filters);
  const DeviceArray y(in.y);
  const DeviceArray bias(in.bias);
  const DeviceArray workspace(convolution.workspace_bytes());

  const sim::Counters before = sim::CountersSoFar();
  convolution.Enqueue({x.data(), filters.data(), y.data(), bias.data(), workspace.data()});
  EXPECT_EQ(sim::CountersSoFar().allocations, before.allocations);
  EXPECT_EQ(sim::CountersSoFar().synchronisations, before.synchronisations);

  const DeviceArray& result =
      p.pass == Pass::kForward ? y : (p.pass == Pass::kDataGradient ? x : filters);
  return RelativeError(result.ReadAfter(stream), Reference(p, in, convolution.fuses_epilogue()));
}

std::string NameOf(sim::EngineIndex engine) { return "cudnn:" + std::to_string(engine); }

// One handle for all, so that a plan cached under another problem's key would show.
TEST(CudnnConvolution, MatchesReference) {
  const Stream stream;
  const cuda::Cudnn cudnn(stream.get(), /*allow_tf32=*/false);
  for (const auto& [why, problem] : AllVariants(AwkwardConvolutions())) {
    EXPECT_LT(ErrorOfRun(cudnn, stream, problem), kFp32Error) << why;
  }
}

TEST(CudnnConvolution, UsesTf32OnlyWhenAsked) {
  const Stream stream;
  const cuda::Cudnn exact(stream.get(), /*allow_tf32=*/false);
  const cuda::Cudnn fast(stream.get(), /*allow_tf32=*/true);
  for (const auto& [why, problem] :
       AllVariants({{"3x3", Forward({2, 8, 6, 6}, 8, Square({.size = 3}))}})) {
    EXPECT_EQ(cuda::CudnnConvolution(exact, problem).engine_name(), NameOf(sim::kTunedEngine));
    EXPECT_EQ(cuda::CudnnConvolution(fast, problem).engine_name(), NameOf(sim::kTf32Engine));
    const double error = ErrorOfRun(fast, stream, problem);
    EXPECT_GT(error, kFp32Error) << why;
    EXPECT_LT(error, kTf32Error) << why;
  }
}

TEST(CudnnConvolution, FusesOnlyWhereItLosesNothing) {
  const Shape x = {2, 4, 7, 7};
  const struct {
    const char* why;
    ConvolutionProblem problem;
    bool fused;
    sim::EngineIndex engine;
  } kCases[] = {
      {"a tuned engine has the epilogue", Forward(x, 8, {}), true, sim::kTunedEngine},
      {"only compiled and generic ones have", Forward(x, 6, {}), false, sim::kTunedEngine},
      {"the graph is refused", Forward(x, 8, {}, 2), false, sim::kTunedEngine},
      {"only the fallback list has an engine", Forward(x, 8, Square({.size = 3, .dilation = 2})),
       false, sim::kGenericEngine},
  };
  const Stream stream;
  const cuda::Cudnn cudnn(stream.get(), false);
  for (auto [why, problem, fused, engine] : kCases) {
    EXPECT_FALSE(cuda::CudnnConvolution(cudnn, problem).fuses_epilogue()) << why;
    problem.bias = problem.relu = true;
    const cuda::CudnnConvolution convolution(cudnn, problem);
    EXPECT_EQ(convolution.fuses_epilogue(), fused) << why;
    EXPECT_EQ(convolution.engine_name(), NameOf(engine)) << why;
  }
}

TEST(CudnnConvolution, SaysWhichProblemHasNoEngine) {
  const Stream stream;
  const cuda::Cudnn cudnn(stream.get(), false);
  EXPECT_THAT(ErrorOf([&] {
                cuda::CudnnConvolution(cudnn, Forward({4096, 64, 128, 128}, 8, {}));
              }),
              AllOf(HasSubstr("no deterministic fp32 engine for the forward pass"),
                    HasSubstr("4096x64x128x128"), HasSubstr("the engine does not fit"),
                    HasSubstr("fix: lower batch_size")));
}

}  // namespace
}  // namespace doppio::test
