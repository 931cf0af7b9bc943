// Each device's Plan against the plain one, on nets that nobody thought of.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "support/compare.h"
#include "support/net_harness.h"
#include "support/net_text.h"

namespace doppio::test {
namespace {

// Grows a net block by block. Blocks read the newest image, and branches any earlier one.
class RandomNet {
 public:
  explicit RandomNet(uint64_t seed) : random_(seed) {
    shape_ = {Pick({2, 3}), Pick({1, 3, 8}), Pick({6, 9}), Pick({5, 8})};
    text_ = (OneIn(2) ? kForceBackward : "") + Input(top_, shape_) + Input("label", {shape_[0]});
    Convolve(Pick({4, 17}));
    for (int block = 0; block < 7; ++block) AddBlock();
    text_ += Dense(top_, "scores", 3) + Layer("SoftmaxWithLoss", "scores label", "loss");
  }

  const std::string& text() const { return text_; }

 private:
  int64_t Below(int64_t bound) { return static_cast<int64_t>(random_.Below(draws_++, bound)); }
  bool OneIn(int64_t choices) { return Below(choices) == 0; }
  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Below(std::ssize(choices))];
  }
  std::string NewName() { return fmt::format("b{}", names_++); }

  void Apply(const char* type, const std::string& fields = "", const std::string& other = "") {
    std::string top = NewName();
    text_ += Layer(type, top_ + " " + other, top, fields);
    top_ = std::move(top);
  }

  void Convolve(int64_t outputs) {
    const int64_t size = Pick({1, 3, 3, 5});
    const int64_t groups = outputs % 2 == 0 && shape_[1] % 2 == 0 && OneIn(4) ? 2 : 1;
    std::string fields =
        fmt::format("convolution_param {{ num_output: {} kernel_size: {} pad: {} group: {} }}",
                    outputs, size, size / 2, groups);
    // Layers with filters of one shape share them, unless they are frozen.
    fields += OneIn(6)
                  ? "param { lr_mult: 0 }"
                  : fmt::format("param {{ name: '{}x{}x{}' }}", outputs, shape_[1] / groups, size);
    if (OneIn(12)) fields += " propagate_down: false";
    Apply("Convolution", fields);
    shape_ = shape_.With(1, outputs);
    if (OneIn(3)) {
      const bool stored = OneIn(4);
      text_ += Layer("BatchNorm", top_, top_,
                     fmt::format("batch_norm_param {{ use_global_stats: {} }}", stored));
      if (!OneIn(4)) text_ += Layer("Scale", top_, top_, "scale_param { bias_term: true }");
    }
    if (OneIn(2)) text_ += Relu(top_);
  }

  void AddResidual() {
    std::string skip = top_;
    Convolve(shape_[1]);
    if (OneIn(2)) std::swap(skip, top_);
    Apply("Eltwise",
          Pick({"", "", "", "eltwise_param { coeff: [0.5, -1] }",
                "eltwise_param { operation: PROD }"}),
          skip);
    if (OneIn(2)) text_ += Relu(top_);
  }

  void AddBranches() {
    const std::string root = top_;
    const Shape shape = shape_;
    Convolve(Pick({3, 8}));
    const std::string left = std::exchange(top_, root);
    Apply("Pooling",
          fmt::format("pooling_param {{ pool: {} kernel_size: 3 pad: 1 }}", Pick({"MAX", "AVE"})));
    Apply("Concat", "", left);
    shape_ = shape.With(1, shape[1] + shape_[1]);
  }

  // Branches that all end in a ReLU, as in GoogLeNet.
  void AddRectifiedBranches() {
    const std::string root = top_;
    const Shape shape = shape_;
    Convolve(Pick({3, 16}));
    Apply("ReLU");
    const int64_t channels = std::exchange(shape_, shape)[1];
    const std::string left = std::exchange(top_, root);
    Convolve(Pick({4, 5}));
    Apply("ReLU");
    Apply("Concat", "", left);
    shape_ = shape.With(1, channels + shape_[1]);
  }

  // Each layer adds to the channels of all before it, as in DenseNet.
  void AddDense() {
    for (int layer = 0; layer < 2; ++layer) {
      const std::string before = top_;
      const int64_t channels = shape_[1];
      Apply("BatchNorm");
      text_ += Relu(top_);
      Convolve(Pick({3, 4}));
      const std::string added = std::exchange(top_, before);
      Apply("Concat", "", added);
      shape_ = shape_.With(1, channels + shape_[1]);
    }
  }

  // Swaps two parts along any axis, or drops the first.
  void AddSlice() {
    const int axis = static_cast<int>(Below(4));
    if (shape_[axis] < 2) return;
    const std::string head = NewName();
    const std::string tail = NewName();
    text_ += Layer("Slice", top_, head + " " + tail,
                   fmt::format("slice_param {{ axis: {} slice_point: 1 }}", axis));
    top_ = tail;
    if (axis > 0 && OneIn(2)) {
      shape_ = shape_.With(axis, shape_[axis] - 1);
    } else {
      Apply("Concat", fmt::format("concat_param {{ axis: {} }}", axis), head);
    }
  }

  void AddBlock() {
    switch (Below(14)) {
      case 0:
        Convolve(Pick({4, 16, 20}));
        break;
      case 1:
      case 2:
      case 3:
        AddResidual();
        break;
      case 4:
        AddBranches();
        break;
      case 5:
        AddSlice();
        break;
      case 6:
        if (shape_[2] < 4 || shape_[3] < 4) return;
        shape_ = shape_.With(2, shape_[2] / 2).With(3, shape_[3] / 2);
        Apply("Pooling", "pooling_param { kernel_size: 3 stride: 2 }");
        if (OneIn(2)) text_ += Relu(top_);
        break;
      case 7:
        Apply("LRN", fmt::format("lrn_param {{ local_size: 3 alpha: 1 norm_region: {} }}",
                                 Pick({"ACROSS_CHANNELS", "WITHIN_CHANNEL"})));
        break;
      case 8:
        Apply(Pick({"Dropout", "Softmax", "Bias", "Split"}));
        break;
      case 9:
        Apply("ReLU", "loss_weight: 0.01 relu_param { negative_slope: 0.1 }");
        break;
      case 10:
      case 11:
        AddRectifiedBranches();
        break;
      case 12:
        AddDense();
        break;
      default:
        text_ += Layer("Split", top_, NewName(), "loss_weight: -0.02");
    }
  }

  RandomStream random_;
  uint64_t draws_ = 0;
  int names_ = 0;
  std::string text_;
  std::string top_ = "x";
  Shape shape_;
};

// The tensors that differ. One that cancels to nothing, such as the gradient of a bias before a
// BatchNorm, is held to the scale of the others.
std::string Differences(const Tensors& actual, const Tensors& expected) {
  if (actual.size() != expected.size()) return "the number of tensors";
  double largest = 0;
  for (const auto& [name, values] : expected) largest = std::max(largest, LargestMagnitude(values));
  std::string text;
  for (const auto& [name, values] : expected) {
    const double error = RelativeError(actual.at(name), values, largest / 20 + 1e-30);
    if (error > 5e-4) text += fmt::format("{} by {:.1e}; ", name, error);
  }
  return text;
}

DOPPIO_DEVICE_SUITE(RandomNets);

// Rounding may tip a ReLU or a maximum the other way, which moves gradients by a jump. That depends
// on the data, as a bug hardly does: so gradients must agree closely on two draws out of three, and
// all else on every draw.
TEST_P(RandomNets, MatchThePlainPlan) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    const RandomNet random(seed);
    SCOPED_TRACE(fmt::format("net {}:\n{}", seed, random.text()));
    TestNet plain(random.text(), PlainCpu());
    TestNet net(random.text(), GetParam());
    int agreed = 0;
    std::string differences;
    for (uint64_t draw = 0; draw < 3 && agreed < 2; ++draw) {
      plain.Randomize(draw);
      net.Randomize(draw);
      const RunResult expected = plain.Run({.seed = draw});
      const RunResult actual = net.Run({.seed = draw});
      ASSERT_NEAR(actual.loss, expected.loss, 1e-4 * (1 + std::abs(expected.loss)));
      ASSERT_EQ(Differences(actual.outputs, expected.outputs), "");
      const std::string found = Differences(actual.gradients, expected.gradients);
      agreed += found.empty() ? 1 : 0;
      differences += found + "\n";
    }
    ASSERT_EQ(agreed, 2) << differences;
  }
}

}  // namespace
}  // namespace doppio::test
