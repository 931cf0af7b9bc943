// Shapes that change at each step, and differ between ranks.

#include <gmock/gmock.h>
#include <malloc.h>

#include "runtime/sample_layers.h"
#include "support/net_text.h"

namespace doppio::test {
namespace {

// The loss is half the sum of (w x - x) squared.
const std::string kCopier =
    Conv("x", "y", "num_output: 1 kernel_size: 1 bias_term: false", "blobs { data: 0.5 }") +
    Layer("EuclideanLoss", "y x", "loss") + Layer("AbsVal", "y", "unused");

double AfterSteps(int steps, double rate) {
  double weight = 0.5;
  const int ranks = SharedSession().ranks();
  for (int step = 0; step < steps; ++step) {
    double length = 0;
    for (int rank = 0; rank < ranks; ++rank) length += static_cast<double>(BarLength(step, rank));
    weight -= rate * (weight - 1) * length / ranks;
  }
  return weight;
}

TEST(Shapes, ComeFromAHostLayerThatFeedsTheNet) {
  api::Solver solver = SolverOf(Layer("Bars", "", "x") + kCopier, "base_lr: 0.02");
  solver.Step(5);
  EXPECT_NEAR(AllWeights(solver.train_net())[0], AfterSteps(5, 0.02), 1e-6);
  EXPECT_EQ(CallsOf("x"), (Calls{1, 6, 5, 0}));
}

TEST(Shapes, ComeFromAProgramThatFeedsASolver) {
  api::Solver solver = SolverOf(Input("x", {1, 1, 1, 2}) + kCopier, "base_lr: 0.02 display: 1");
  for (int step = 0; step < 5; ++step) {
    const int64_t length = BarLength(step, SharedSession().rank());
    solver.train_net().SetInput("x", Floats(length, 1), {1, 1, 1, length});
    solver.Step(1);
  }
  EXPECT_NEAR(AllWeights(solver.train_net())[0], AfterSteps(5, 0.02), 1e-6);
}

TEST(Shapes, LeaveMemoryFlatThoughThereAreAThousand) {
  const auto heap_bytes = [] {
    const struct mallinfo2 heap = mallinfo2();
    return static_cast<double>(heap.uordblks + heap.hblkhd);
  };
  api::Net net = NetOf(Input("x", {1, 1, 1, 1}) + Conv("x", "a", "num_output: 2 kernel_size: 1") +
                       Layer("Pass", "a", "b") + Pool("b", "y", "pool: AVE global_pooling: true"));
  const double at_start = heap_bytes();
  double when_full = 0;
  for (int64_t shape = 0; shape < 1000; ++shape) {
    const int64_t height = 1 + shape / 32;
    const int64_t width = 1 + shape % 32;
    net.SetInput("x", Floats(height * width, 1), {1, 1, height, width});
    ASSERT_THAT(net.Forward().at("y").shape, ::testing::ElementsAre(1, 2, 1, 1));
    ASSERT_THAT(net.Blobs({"a"}).at("a").shape, ::testing::ElementsAre(1, 2, height, width));
    if (shape == 99) when_full = heap_bytes();
  }
  // Were all Plans kept, the heap would grow by nine times as much as it did at first.
  EXPECT_LE(heap_bytes() - when_full, 2 * (when_full - at_start));
}

}  // namespace
}  // namespace doppio::test
