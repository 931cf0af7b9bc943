// The vector kernels' elementary functions against <cmath> in double precision.

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <vector>

#include "device/cpu/simd/dispatch.h"

namespace doppio::test {
namespace {

using Limits = std::numeric_limits<float>;

// Floats of every exponent and both signs, and those where a function changes its ways.
std::vector<float> Arguments() {
  std::vector<float> sizes = {
      0,      1,      10,    87.3F,         88.72F,        88.73F,
      103.9F, 104.1F, 1e30F, Limits::min(), Limits::max(), Limits::infinity()};
  constexpr uint32_t kStep = 40009;
  for (auto bits = std::bit_cast<uint32_t>(Limits::min());
       bits < std::bit_cast<uint32_t>(Limits::max()); bits += kStep) {
    sizes.push_back(std::bit_cast<float>(bits));
  }
  for (int i = -50; i <= 50; ++i) sizes.push_back(1 + static_cast<float>(i) * Limits::epsilon());
  std::vector<float> arguments = {Limits::quiet_NaN()};
  for (const float size : sizes) arguments.insert(arguments.end(), {size, -size});
  return arguments;
}

bool IsWithin(float actual, double expected, double bound) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (std::isinf(actual))
    return actual * expected > 0 && std::abs(expected) * (1 + bound) > Limits::max();
  if (std::isinf(expected)) return false;
  // A denormal result may be flushed.
  if (std::abs(expected) < Limits::min()) return std::abs(actual) <= Limits::min();
  return std::abs(actual - expected) <= bound * std::abs(expected);
}

// bound(result) is the relative error that is allowed.
template <typename Reference, typename Bound>
void ExpectClose(const simd::Function& function, std::vector<float> x, Reference reference,
                 Bound bound) {
  for (const simd::Kernels* kernels : simd::SupportedKernels()) {
    std::vector<float> y(x.size());
    kernels->activations.apply(function, 1, std::ssize(x), {x.data(), 0}, {y.data(), 0});
    for (size_t i = 0; i < x.size(); ++i) {
      const double expected = reference(double{x[i]});
      ASSERT_TRUE(IsWithin(y[i], expected, bound(expected)))
          << kernels->name << " gives " << y[i] << " for " << x[i] << ", not " << expected;
    }
  }
}

TEST(VectorMath, KeepsItsErrorBounds) {
  const struct {
    const char* why;
    ActivationKind kind;
    double (*reference)(double);
    double bound;
  } kCases[] = {
      {"exp", ActivationKind::kExp, [](double x) { return std::exp(x); }, 4e-7},
      {"log", ActivationKind::kLog, [](double x) { return std::log(x); }, 4e-7},
      {"tanh", ActivationKind::kTanh, [](double x) { return std::tanh(x); }, 4e-7},
      {"a sigmoid", ActivationKind::kSigmoid, [](double x) { return 1 / (1 + std::exp(-x)); },
       4e-7},
      {"softplus, which is log1p of exp", ActivationKind::kSoftplus,
       [](double x) { return x > 40 ? x : std::log1p(std::exp(x)); }, 8e-7},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.why);
    ExpectClose({c.kind}, Arguments(), c.reference, [&](double /*result*/) { return c.bound; });
  }
}

TEST(VectorMath, GivesGeluAndItsSlope) {
  std::vector<float> x = Arguments();
  std::erase_if(x, [](float value) { return !std::isfinite(value); });
  for (int i = -6000; i <= 6000; ++i) x.push_back(static_cast<float>(i) / 1000);
  std::vector<float> ones(x.size(), 1);
  std::vector<float> y(x.size());
  std::vector<float> slopes(x.size());
  for (const simd::Kernels* kernels : simd::SupportedKernels()) {
    const simd::Function gelu{ActivationKind::kGelu};
    kernels->activations.apply(gelu, 1, std::ssize(x), {x.data()}, {y.data()});
    kernels->activations.gradient(gelu, 1, std::ssize(x), {ones.data()}, {x.data()},
                                  {slopes.data()});
    for (size_t i = 0; i < x.size(); ++i) {
      const double at = x[i];
      const double below = std::erfc(-at / std::numbers::sqrt2) / 2;
      const double density = std::exp(-at * at / 2) / std::sqrt(2 * std::numbers::pi);
      ASSERT_NEAR(y[i], at * below, 4e-7 * std::abs(at) + Limits::min()) << kernels->name;
      ASSERT_NEAR(slopes[i], below + at * density, 5e-7) << kernels->name << " at " << at;
    }
  }
}

TEST(VectorMath, RaisesToAnyPower) {
  for (const float exponent :
       {0.F, 1.F, 2.F, 3.F, 4.F, -1.F, -2.F, -3.F, 0.5F, -0.5F, 1.5F, -0.75F}) {
    SCOPED_TRACE(exponent);
    std::vector<float> x = Arguments();
    // A root of -infinity is NaN, as that of any negative number. The shift makes 0 of -0.
    std::erase(x, -Limits::infinity());
    ExpectClose(
        {ActivationKind::kPower, 1, 0, exponent}, x,
        [&](double base) { return std::pow(base + 0, double{exponent}); },
        [](double result) { return 2e-7 * (2 + std::abs(std::log(std::abs(result)))); });
  }
}

}  // namespace
}  // namespace doppio::test
