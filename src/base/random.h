#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>

namespace doppio {

// Counter-based random numbers: each is a pure function of a key and its index, so none depends
// on which rank or thread asks for it, or when. The function is SplitMix64's.
// Snapshots store the seed and rely on these values: they must never change.
class RandomStream {
 public:
  constexpr explicit RandomStream(uint64_t seed) : key_(Mix(seed)) {}

  // Returns an independent stream for each number or name.
  constexpr RandomStream Fork(uint64_t label) const { return RandomStream(key_ ^ Mix(~label)); }
  constexpr RandomStream Fork(std::string_view label) const {
    RandomStream stream = Fork(label.size());
    for (const char c : label) stream = stream.Fork(static_cast<unsigned char>(c));
    return stream;
  }

  constexpr uint64_t Bits(uint64_t index) const { return Mix(key_ + index * kGolden); }
  // Returns a uniform number in [0, 1).
  constexpr float Uniform(uint64_t index) const { return ToUnit(Bits(index) >> 40); }
  // Returns a uniform integer in [0, bound). The bias is below bound / 2^64.
  constexpr uint64_t Below(uint64_t index, uint64_t bound) const { return Bits(index) % bound; }
  // Returns a normal number of mean 0 and deviation 1, by Box and Muller's method. Only a template
  // can be constexpr with the <cmath> functions, and nvcc needs that to compile it for the GPU.
  template <typename = void>
  constexpr float Normal(uint64_t index) const {
    const uint64_t bits = Bits(index);
    const float radius = std::sqrt(-2 * std::log(1 - ToUnit(bits >> 40)));
    return radius * std::cos(2 * std::numbers::pi_v<float> * ToUnit(bits & 0xffffff));
  }

 private:
  static constexpr uint64_t kGolden = 0x9e3779b97f4a7c15;

  static constexpr uint64_t Mix(uint64_t x) {
    x += kGolden;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }
  static constexpr float ToUnit(uint64_t bits24) { return static_cast<float>(bits24) * 0x1p-24F; }

  uint64_t key_;
};

}  // namespace doppio
