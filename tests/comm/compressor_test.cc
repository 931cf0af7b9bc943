#include "comm/compress/compressor.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <barrier>
#include <bit>
#include <cmath>
#include <limits>
#include <optional>
#include <thread>

#include "base/random.h"
#include "comm/compress/bf16_sum.h"
#include "device/cpu/parallel.h"
#include "support/expect_error.h"

namespace doppio {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Floats = std::vector<float>;
using Doubles = std::vector<double>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// A thread for each host. The last one treats denormals as zero.
class Hosts {
 public:
  Hosts(int count, const ReduceOptions& options, const std::vector<GradientMatrix>& matrices)
      : barrier_(count), floats_(count), halves_(count) {
    for (int i = 0; i < count; ++i) hosts_.push_back(MakeCompressor(options, matrices));
  }

  // Sums a bucket for each host, and checks that all get the same bits.
  Floats Sum(std::vector<Floats> buckets, int64_t begin = 0) {
    message_bytes.clear();
    float_sums.clear();
    std::vector<std::thread> threads;
    threads.reserve(hosts_.size());
    for (size_t host = 0; host < hosts_.size(); ++host) {
      threads.emplace_back([&, host] {
        std::optional<DenormalsFlushed> flushed;
        if (host + 1 == hosts_.size()) flushed.emplace(1);
        hosts_[host]->Sum(buckets[host], begin,
                          {[&](std::span<float> own) { Meet(host, own, floats_); },
                           [&](std::span<uint16_t> own) { Meet(host, own, halves_); }});
      });
    }
    for (std::thread& thread : threads) thread.join();
    for (const Floats& bucket : buckets) {
      EXPECT_TRUE(std::ranges::equal(std::as_bytes(std::span(bucket)),
                                     std::as_bytes(std::span(buckets[0]))));
    }
    return buckets[0];
  }

  // Of the last bucket.
  std::vector<size_t> message_bytes;
  std::vector<Floats> float_sums;

 private:
  template <typename T>
  void Meet(size_t host, std::span<T> own, std::vector<std::span<T>>& all) {
    all[host] = own;
    barrier_.arrive_and_wait();
    if (host == 0) {
      for (const std::span<T> other : std::span(all).subspan(1)) Add(own, other);
      for (const std::span<T> other : std::span(all).subspan(1)) {
        std::ranges::copy(own, other.begin());
      }
      message_bytes.push_back(own.size_bytes());
      if constexpr (std::is_same_v<T, float>) float_sums.emplace_back(own.begin(), own.end());
    }
    barrier_.arrive_and_wait();
  }
  static void Add(std::span<uint16_t> sum, std::span<uint16_t> addend) { AddBf16(sum, addend); }
  static void Add(std::span<float> sum, std::span<float> addend) {
    std::ranges::transform(sum, addend, sum.begin(), std::plus());
  }

  std::vector<std::unique_ptr<Compressor>> hosts_;
  std::barrier<> barrier_;
  std::vector<std::span<float>> floats_;
  std::vector<std::span<uint16_t>> halves_;
};

ReduceOptions PowerSgdOf(int rank) {
  return {.compression = Compression::kPowerSgd, .powersgd_rank = rank};
}

std::vector<Floats> Noise(int hosts, int64_t count, uint64_t seed, float scale = 1) {
  std::vector<Floats> buckets(hosts, Floats(count));
  uint64_t index = 0;
  for (Floats& bucket : buckets) {
    for (float& value : bucket) value = scale * RandomStream(seed).Normal(index++);
  }
  return buckets;
}

template <typename T>
T Total(const std::vector<T>& terms) {
  T total(terms[0].size());
  for (const T& term : terms) std::ranges::transform(total, term, total.begin(), std::plus());
  return total;
}

// Relative to the length of `expected`.
template <typename T>
double Distance(const Floats& actual, const T& expected) {
  double squares = 0;
  double length = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    squares += std::pow(double{actual[i]} - expected[i], 2);
    length += std::pow(double{expected[i]}, 2);
  }
  return std::sqrt(squares / length);
}

float FromBf16(uint32_t bits) { return std::bit_cast<float>(bits << 16); }

// To 8 binary digits, or to the spacing of denormals, by the C library's rounding.
float NearestBf16(double value) {
  if (value == 0 || !std::isfinite(value)) return static_cast<float>(value);
  const double unit = std::exp2(std::max(std::ilogb(value), -126) - 7);
  const double nearest = std::nearbyint(value / unit) * unit;
  return static_cast<float>(std::abs(nearest) < 0x1p128 ? nearest : nearest * kInfinity);
}

TEST(Bf16, RoundsToTheNearestAndTiesToEven) {
  Floats values;
  for (uint32_t upper = 0; upper < 0x10000; ++upper) {
    for (const uint32_t lower : {0, 0x7fff, 0x8000, 0x8001, 0xffff}) {
      values.push_back(std::bit_cast<float>(upper << 16 | lower));
    }
  }
  std::vector<uint16_t> rounded(values.size());
  Floats widened(values.size());
  RoundToBf16(values, rounded);
  WidenBf16(rounded, widened);
  for (size_t i = 0; i < values.size(); ++i) {
    ASSERT_TRUE(std::isnan(values[i]) ? std::isnan(widened[i])
                                      : widened[i] == NearestBf16(values[i]))
        << values[i] << " became " << widened[i];
  }
}

TEST(Bf16, AddsWithOneRoundingInEitherOrder) {
  std::vector<uint16_t> a = {0x7f80, 0x7f80, 0x7fc1, 0x7f7f};  // Infinities, NaNs and the largest.
  std::vector<uint16_t> b = {0x3f80, 0xff80, 0xffa5, 0x7f7f};
  for (uint32_t bits = 0; bits < 0x10000; ++bits) {
    a.push_back(bits);
    // Of either sign, and near enough for the digits of both to count.
    b.push_back((bits + RandomStream(1).Below(bits, 1500)) ^ (bits / 2 % 2 << 15));
  }
  std::vector<uint16_t> ab = a;
  std::vector<uint16_t> ba = b;
  AddBf16(ab, b);
  AddBf16(ba, a);
  EXPECT_EQ(ab, ba);
  for (size_t i = 0; i < a.size(); ++i) {
    const float expected = NearestBf16(double{FromBf16(a[i])} + FromBf16(b[i]));
    ASSERT_TRUE(std::isnan(expected) ? std::isnan(FromBf16(ab[i])) : FromBf16(ab[i]) == expected)
        << FromBf16(a[i]) << " + " << FromBf16(b[i]);
  }
}

TEST(Bf16Compressor, HalvesMatricesAndAddsTheRestExactly) {
  // The bucket is 50 to 250: it starts within one matrix, and ends within another.
  Hosts hosts(2, {.compression = Compression::kBf16},
              {{0, 1, 10}, {10, 9, 10}, {103, 1, 7}, {200, 10, 10}, {300, 2, 2}});
  const std::vector<Floats> buckets = Noise(2, 200, 1);
  const Floats sum = hosts.Sum(buckets, 50);
  EXPECT_THAT(hosts.message_bytes, ElementsAre(2 * (50 + 7 + 50), 4 * (3 + 90)));
  for (int i = 0; i < 200; ++i) {
    const bool in_matrix = i < 50 || (i >= 53 && i < 60) || i >= 150;
    const float a = buckets[0][i];
    const float b = buckets[1][i];
    EXPECT_EQ(sum[i], in_matrix ? NearestBf16(NearestBf16(a) + NearestBf16(b)) : a + b) << i;
  }
  hosts.Sum(Noise(2, 30, 2), 20);
  EXPECT_THAT(hosts.message_bytes, ElementsAre(2 * 30));
  hosts.Sum(Noise(2, 30, 2), 120);
  EXPECT_THAT(hosts.message_bytes, ElementsAre(4 * 30));
}

// The paper's algorithm, on the sum of the hosts' matrices: by linearity it is the same.
class NaivePowerSgd {
 public:
  NaivePowerSgd(int rows, int columns, int rank)
      : rows_(rows), columns_(columns), error_(rows * columns), q_(rank, Doubles(columns)) {}

  // `first_p` stands for the random start.
  Doubles Step(const Floats& sum, const Floats* first_p) {
    std::ranges::transform(error_, sum, error_.begin(), std::plus());
    std::vector<Doubles> p(q_.size(), Doubles(rows_));
    Doubles result(error_.size());
    for (size_t k = 0; k < p.size(); ++k) {
      ForEach([&](int i, int j, int at) { p[k][i] += error_[at] * q_[k][j]; });
      if (first_p != nullptr) std::copy_n(&(*first_p)[k * rows_], rows_, p[k].begin());
      for (size_t earlier = 0; earlier < k; ++earlier) {
        const double along = Dot(p[k], p[earlier]);
        for (int i = 0; i < rows_; ++i) p[k][i] -= along * p[earlier][i];
      }
      const double length = std::sqrt(Dot(p[k], p[k]));
      for (double& value : p[k]) value /= length;
      std::ranges::fill(q_[k], 0);
      ForEach([&](int i, int j, int at) { q_[k][j] += error_[at] * p[k][i]; });
      ForEach([&](int i, int j, int at) { result[at] += p[k][i] * q_[k][j]; });
    }
    std::ranges::transform(error_, result, error_.begin(), std::minus());
    return result;
  }

 private:
  static double Dot(const Doubles& a, const Doubles& b) {
    double sum = 0;
    for (size_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
    return sum;
  }
  void ForEach(const std::function<void(int, int, int)>& visit) const {
    for (int at = 0; at < rows_ * columns_; ++at) visit(at / columns_, at % columns_, at);
  }

  int rows_;
  int columns_;
  Doubles error_;
  std::vector<Doubles> q_;
};

TEST(PowerSgd, FollowsThePaper) {
  const struct {
    const char* why;
    int hosts, rows, columns, rank;
    float scale;
  } kCases[] = {
      {"the default rank, in whole vectors", 2, 32, 64, 4, 1},
      {"rank one, and the smallest matrix that gains", 3, 4, 4, 1, 1},
      {"a remainder on every axis", 5, 43, 37, 7, 1},
      {"squares that overflow a float", 2, 20, 25, 2, 1e30F},
      {"squares that are tiny", 2, 20, 25, 2, 1e-14F},
  };
  for (const auto& [why, count, rows, columns, rank, scale] : kCases) {
    Hosts hosts(count, PowerSgdOf(rank), {{0, rows, columns}});
    NaivePowerSgd naive(rows, columns, rank);
    for (int step = 0; step < 5; ++step) {
      const std::vector<Floats> buckets = Noise(count, rows * columns, step, scale);
      const Floats sum = hosts.Sum(buckets);
      ASSERT_THAT(hosts.message_bytes, ElementsAre(4 * rows * rank, 4 * columns * rank)) << why;
      const Floats* first_p = step == 0 ? hosts.float_sums.data() : nullptr;
      EXPECT_LT(Distance(sum, naive.Step(Total(buckets), first_p)), 1e-4) << why << ", " << step;
    }
  }
}

TEST(PowerSgd, SendsPartsOfRowsAndSmallMatricesExactly) {
  // The bucket is 25 to 1,010: rows 2 to 19 of the first matrix, and rows 0 to 9 of the last.
  Hosts hosts(2, PowerSgdOf(2), {{0, 20, 20}, {400, 1, 100}, {500, 3, 60}, {700, 50, 30}});
  const std::vector<Floats> buckets = Noise(2, 985, 1);
  const Floats sum = hosts.Sum(buckets, 25);
  EXPECT_THAT(hosts.message_bytes,
              ElementsAre(4 * (2 * (18 + 10) + 15 + 300 + 10), 4 * 2 * (20 + 30)));
  for (int at = 25; at < 1010; ++at) {
    const bool compressed = (at >= 40 && at < 400) || (at >= 700 && at < 1000);
    EXPECT_EQ(sum[at - 25] == buckets[0][at - 25] + buckets[1][at - 25], !compressed) << at;
  }
  const std::vector<Floats> within_a_row = Noise(2, 16, 2);
  EXPECT_EQ(hosts.Sum(within_a_row, 702), Total(within_a_row));
  Hosts hosts_of_high_rank(2, PowerSgdOf(std::numeric_limits<int>::max()), {{0, 20, 20}});
  EXPECT_EQ(hosts_of_high_rank.Sum(buckets), Total(buckets));
}

// Zeros follow, which have no direction, and the remainder ends in denormals.
TEST(PowerSgd, DeliversEverythingInTheEnd) {
  Hosts hosts(3, PowerSgdOf(4), {{0, 24, 30}});
  const std::vector<Floats> zeros(3, Floats(720));
  EXPECT_EQ(hosts.Sum(zeros), zeros[0]);
  const std::vector<Floats> buckets = Noise(3, 720, 1);
  std::vector<Floats> sums = {hosts.Sum(buckets)};
  EXPECT_GT(Distance(sums[0], Total(buckets)), 0.5);
  for (int step = 0; step < 150; ++step) sums.push_back(hosts.Sum(zeros));
  EXPECT_LT(Distance(Total(sums), Total(buckets)), 1e-5);
}

TEST(PowerSgd, IsExactForAGradientOfLowerRank) {
  Hosts hosts(2, PowerSgdOf(4), {{0, 24, 30}});
  Floats product;
  for (int row = 0; row < 24; ++row) {
    for (int column = 0; column < 30; ++column) product.push_back(row * (column - 7));
  }
  for (int step = 0; step < 3; ++step) {
    EXPECT_LT(Distance(hosts.Sum({product, Floats(720)}), product), 1e-5);
  }
}

TEST(PowerSgd, FindsAGradientThatSharesNoRowOrColumnWithEarlierOnes) {
  Hosts hosts(2, PowerSgdOf(1), {{0, 8, 8}});
  Floats gradient(64);
  gradient.front() = 1;
  hosts.Sum({gradient, gradient});
  gradient.back() = 1;
  float delivered = 0;
  for (int step = 0; step < 30; ++step) delivered += hosts.Sum({gradient, gradient}).back();
  EXPECT_NEAR(delivered, 60, 10);
}

TEST(Compressors, PassOnWhatIsNotFiniteAndRecover) {
  for (const Compression compression : {Compression::kBf16, Compression::kPowerSgd}) {
    Hosts hosts(3, {.compression = compression}, {{0, 20, 20}});
    for (const float bad : {kNan, kInfinity, -kInfinity}) {
      for (const int at : {0, 399, 400}) {
        std::vector<Floats> buckets = Noise(3, 401, at);
        for (const float value : hosts.Sum(buckets)) ASSERT_TRUE(std::isfinite(value));
        buckets[1][at] = bad;
        EXPECT_FALSE(std::isfinite(hosts.Sum(buckets)[at])) << bad << " at " << at;
      }
    }
  }
}

TEST(ReduceOptions, AreParsedOrRefused) {
  EXPECT_EQ(ParseReduceMethod("ring"), ReduceMethod::kRing);
  EXPECT_EQ(ParseReduceMethod("hierarchical"), ReduceMethod::kHierarchical);
  EXPECT_EQ(ParseCompression("none"), Compression::kNone);
  EXPECT_EQ(ParseCompression("bf16"), Compression::kBf16);
  EXPECT_EQ(ParseCompression("powersgd"), Compression::kPowerSgd);
  EXPECT_THAT(test::ErrorOf([] { return ParseCompression("power_sgd"); }),
              HasSubstr("did you mean \"powersgd\"?"));
  EXPECT_EQ(test::ErrorOf([] { return ParseCompression(""); }),
            "--compress: error: \"\" is not one of none, bf16 and powersgd\n"
            "  fix: leave the flag out to get none");
}

}  // namespace
}  // namespace doppio
