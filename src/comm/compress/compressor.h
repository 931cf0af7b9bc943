#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "comm/reduce_options.h"

namespace doppio {

// Functions that replace values with their sums over the hosts, giving every host the same bits.
struct HostSums {
  std::function<void(std::span<float>)> of_floats;
  std::function<void(std::span<uint16_t>)> of_bf16;  // Each addition rounds to bfloat16.
};

// What a compressor carries from step to step, by names of its own. A name that ends in
// kRemainderSuffix has gradients that this host has yet to send. All else is the same on all hosts.
using CompressorState = std::map<std::string, std::vector<float>>;
inline constexpr std::string_view kRemainderSuffix = "/unsent";

// Adds buckets over the hosts in fewer bytes than they have. Use from one thread at a time.
class Compressor {
 public:
  virtual ~Compressor() = default;

  // Replaces this host's `bucket`, which starts `begin` floats into the gradients, with nearly its
  // sum, and with the same bits on every host. What lies in no matrix is added exactly, and a value
  // that is not finite on one host makes one so on all. A bucket may start and end within a matrix.
  virtual void Sum(std::span<float> bucket, int64_t begin, const HostSums& sums) = 0;

  virtual CompressorState State() const { return {}; }
  // Takes back a State, ignoring entries that fit no bucket. Requires: Sum has not been called.
  virtual void Restore(const CompressorState& /*state*/) {}
};

// Requires: options.compression is not kNone, and `matrices` are in order.
std::unique_ptr<Compressor> MakeCompressor(const ReduceOptions& options,
                                           std::vector<GradientMatrix> matrices);

}  // namespace doppio
