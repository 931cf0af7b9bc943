#include "report/caffe_log.h"

#include <gmock/gmock.h>

#include <cmath>

#include "report/page.h"
#include "support/image_files.h"

namespace doppio::test {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pair;

// The kinds of line that BVLC Caffe 1.0 writes, over a midnight.
constexpr const char* kBvlcLog =
    R"(I0131 23:59:50.000000  12 net.cpp:51] Initializing net from parameters:
layer {
  name: "in"
  type: "Data"
}
layer {
  name: "fc"
  type: "InnerProduct"
  inner_product_param {
    weight_filler {
      type: "xavier"
    }
  }
}
I0131 23:59:50.000000  12 net.cpp:84] Creating Layer in
I0131 23:59:50.000000  12 net.cpp:380] in -> data
I0131 23:59:50.000000  12 net.cpp:129] Top shape: 64 1 28 28 (50176)
I0131 23:59:50.000000  12 net.cpp:84] Creating Layer data_in_0_split
I0131 23:59:50.000000  12 net.cpp:406] data_in_0_split <- data
I0131 23:59:50.000000  12 net.cpp:380] data_in_0_split -> data_in_0_split_0
I0131 23:59:50.000000  12 net.cpp:84] Creating Layer fc
I0131 23:59:50.000000  12 net.cpp:406] fc <- data_in_0_split_0
I0131 23:59:50.000000  12 net.cpp:380] fc -> fc
I0131 23:59:50.000000  12 net.cpp:255] Network initialization done.
I0131 23:59:50.000000  12 net.cpp:84] Creating Layer of_the_test_net
I0131 23:59:51.000000  12 solver.cpp:330] Iteration 0, Testing net (#0)
I0131 23:59:52.000000  12 solver.cpp:397]     Test net output #0: accuracy = 0.1
I0131 23:59:52.000000  12 solver.cpp:330] Iteration 0, Testing net (#1)
I0131 23:59:52.000000  12 solver.cpp:397]     Test net output #0: by class = 0.25
I0131 23:59:52.000000  12 solver.cpp:397]     Test net output #1: by class = 0.75
I0131 23:59:55.000000  12 solver.cpp:218] Iteration 0 (-1.4e-45 iter/s, 0.5s/100 iters), loss = 2.3
I0131 23:59:55.000000  12 solver.cpp:237]     Train net output #0: aux = 4 (* 0.3 = 1.2 loss)
I0131 23:59:55.000000  12 sgd_solver.cpp:105] Iteration 0, lr = 1e-02
I0201 00:00:05.000000  12 solver.cpp:218] Iteration 100 (10 iter/s, 10s/100 iters), loss = -nan
)";

TEST(CaffeLog, GivesTheCurvesAndTheNet) {
  const RunRecord run = ReadCaffeLog({"log", kBvlcLog});
  EXPECT_THAT(run.metrics["test/accuracy"], ElementsAre(Pair(0, 0.1)));
  EXPECT_THAT(run.metrics["test1/by class[1]"], ElementsAre(Pair(0, 0.75)));
  EXPECT_THAT(run.metrics["train/aux"], ElementsAre(Pair(0, 4)));
  EXPECT_THAT(run.metrics["learning_rate"], ElementsAre(Pair(0, 0.01)));
  EXPECT_THAT(run.metrics["iterations_per_second"], ElementsAre(Pair(100, DoubleNear(10, 1e-6))));
  EXPECT_TRUE(std::isnan(run.metrics["loss"].at(100)));
  ASSERT_EQ(run.layers.size(), 2);
  EXPECT_EQ(run.layers[0].shape, "64x1x28x28");
  EXPECT_EQ(run.layers[1].type, "InnerProduct");
  EXPECT_THAT(run.layers[1].bottoms, ElementsAre("data"));
}

TEST(CaffeLog, IsReadAsForksLaunchersAndEditorsLeaveIt) {
  const struct {
    const char* why;
    const char* line;
  } kCases[] = {
      {"no prefix, and Caffe before 1.0", "Iteration 20, loss = 0.5\n"},
      {"Intel's rank", "I0131 10:00:00.000000 1 solver.cpp:288] [0] Iteration 20, loss = 0.5\n"},
      {"NVIDIA's",
       "I0131 10:00:00.000000 1 solver.cpp:333]     [0.0] Iteration 20 (5 iter/s, 4s/20 iter), "
       "0.1/5ep, loss = 0.5"},
      {"mpirun's tag, a year",
       "[1,0]<stderr>:I20240131 10:00:00.000000 1 solver.cpp:2] Iteration 20, loss = 0.5\n"},
      {"Windows", "\xEF\xBB\xBFIteration 20, loss = 0.5\r\n"},
      {"a recorded terminal",
       "\rTraining 5%\033[K\r\033[KI0131 10:00:00.000000 1 monitor.cc:2] Iteration 20, loss = "
       "0.5\r\n"},
      {"a run that was resumed", "Iteration 30, loss = 9\nIteration 20, loss = 0.5\n"},
  };
  for (const auto& [why, line] : kCases) {
    EXPECT_THAT(ReadCaffeLog({"log", line}).metrics["loss"], ElementsAre(Pair(20, 0.5))) << why;
  }
}

TEST(CaffeLog, ThatIsDamagedGivesAPageOrAnError) {
  int pages = 0;
  for (int seed = 0; seed < 300; ++seed) {
    try {
      const RunRecord run = ReadCaffeLog({"log", Damage(kBvlcLog, seed)});
      pages += ReportPage({&run, 1}).ends_with("</html>\n") ? 1 : 0;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), ::testing::HasSubstr("it has no line such as"));
    }
  }
  EXPECT_GT(pages, 100);
}

}  // namespace
}  // namespace doppio::test
