#pragma once

#include <cstdint>
#include <string_view>

namespace doppio {

enum class ReduceMethod { kAuto, kRoot, kAllReduce, kRing, kHierarchical, kNccl };

enum class Compression { kNone, kBf16, kPowerSgd };

inline constexpr int kDefaultPowerSgdRank = 4;

// How the ranks add their gradients.
struct ReduceOptions {
  ReduceMethod method = ReduceMethod::kAuto;
  Compression compression = Compression::kNone;
  int powersgd_rank = kDefaultPowerSgdRank;
};

// One parameter's gradient, row-major, `begin` floats into the gradients. A vector has one row.
struct GradientMatrix {
  int64_t begin = 0;
  int64_t rows = 1;
  int64_t columns = 1;
};

// These parse the values of --reduce and --compress, and throw Error for an unknown one.
ReduceMethod ParseReduceMethod(std::string_view name);
Compression ParseCompression(std::string_view name);

}  // namespace doppio
