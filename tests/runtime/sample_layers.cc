#include "runtime/sample_layers.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <optional>
#include <stdexcept>

#include "api/api_support.h"
#include "base/random.h"
#include "doppio/host_layer.h"

namespace doppio::test {
namespace {

using api::HostBlobs;
using Down = std::vector<bool>;

std::map<std::string, Calls>& AllCalls() {
  static std::map<std::string, Calls> calls;
  return calls;
}

// Counts the calls, and passes them on.
template <typename Layer>
class Counted final : public api::HostLayer {
 public:
  void Setup(const api::HostLayerSettings& settings, HostBlobs& blobs) override {
    calls_ = &(AllCalls()[settings.name] = {.setup = 1});
    layer_.settings = settings;
    layer_.Setup(blobs);
  }
  void Reshape(HostBlobs& blobs) override {
    ++calls_->reshape;
    layer_.Reshape(blobs);
  }
  void Forward(HostBlobs& blobs) override {
    ++calls_->forward;
    layer_.Forward(blobs);
    ++layer_.forwards;
  }
  void Backward(HostBlobs& blobs, const Down& down) override {
    ++calls_->backward;
    layer_.Backward(blobs, down);
  }

 private:
  Layer layer_;
  Calls* calls_ = nullptr;
};

struct PassLayer {
  api::HostLayerSettings settings;
  int forwards = 0;

  static void Setup(HostBlobs& /*blobs*/) {}
  void Reshape(HostBlobs& b) const {
    for (size_t i = 0; i < b.tops.size(); ++i) b.tops[i].Reshape(b.bottoms[i].shape);
    if (settings.settings == "empty at first") b.tops[0].Reshape({0, 2});
  }
  void Forward(HostBlobs& b) const {
    if (settings.settings == "fail" && forwards == 1) throw std::runtime_error("out of order");
    for (size_t i = 0; i < b.tops.size(); ++i) b.tops[i].values = b.bottoms[i].values;
    if (settings.settings == "short") b.tops[0].values.pop_back();
    if (settings.settings == "empty") b.tops[0].Reshape({0, 2});
  }
  static void Backward(HostBlobs& b, const Down& down) {
    for (size_t i = 0; i < b.tops.size(); ++i) {
      // Nonsense where it is not asked for, which must then go nowhere.
      b.bottoms[i].gradient = down[i] ? b.tops[i].gradient : Floats(b.tops[i].values.size(), 99);
    }
  }
};

struct DriftLayer : PassLayer {
  static void Setup(HostBlobs& b) { b.parameters.push_back({{1}, {1.5F}}); }
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): it is called by its own type.
  void Forward(HostBlobs& b) const {
    for (size_t i = 0; i < b.tops[0].values.size(); ++i) {
      b.tops[0].values[i] =
          b.parameters[0].values[0] * b.bottoms[0].values[i] + static_cast<float>(forwards) / 10;
    }
  }
  static void Backward(HostBlobs& b, const Down& /*down*/) {
    for (size_t i = 0; i < b.tops[0].values.size(); ++i) {
      b.parameters[0].gradient[0] += b.tops[0].gradient[i] * b.bottoms[0].values[i];
      b.bottoms[0].gradient[i] = b.tops[0].gradient[i] * b.parameters[0].values[0];
    }
  }
};

struct ChooseLayer : PassLayer {
  std::vector<int64_t> rows;

  void Forward(HostBlobs& b) {
    rows.clear();
    for (int64_t row = 0; row < b.bottoms[1].shape[0]; ++row) {
      if (b.bottoms[1].values[row] > 0) rows.push_back(row);
    }
    const int64_t width = b.bottoms[0].shape[1];
    b.tops[0].Reshape({std::ssize(rows), width});
    b.tops[1].Reshape({std::ssize(rows), 1});
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      std::copy_n(&b.bottoms[0].values[rows[i] * width], width, &b.tops[0].values[i * width]);
      b.tops[1].values[i] = b.bottoms[1].values[rows[i]];
    }
  }
  void Backward(HostBlobs& b, const Down& /*down*/) const {
    const int64_t width = b.bottoms[0].shape[1];
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      std::copy_n(&b.tops[0].gradient[i * width], width, &b.bottoms[0].gradient[rows[i] * width]);
    }
  }
};

struct BarsLayer : PassLayer {
  static void Reshape(HostBlobs& b) { b.tops[0].Reshape({1, 1, 1, 1}); }
  void Forward(HostBlobs& b) {
    b.tops[0].Reshape({1, 1, 1, BarLength(calls++, settings.rank)});
    std::ranges::fill(b.tops[0].values, 1.0F);
  }

  int calls = 0;
};

struct SquaresLayer : PassLayer {
  static void Reshape(HostBlobs& b) { b.tops[0].Reshape({}); }
  static void Forward(HostBlobs& b) {
    b.tops[0].values[0] = 0;
    for (const float x : b.bottoms[0].values) b.tops[0].values[0] += x * x / 2;
  }
  static void Backward(HostBlobs& b, const Down& /*down*/) {
    for (size_t i = 0; i < b.bottoms[0].values.size(); ++i) {
      b.bottoms[0].gradient[i] = b.tops[0].gradient[0] * b.bottoms[0].values[i];
    }
  }
};

// It ends the session before the process does, as MPI needs.
class SessionEnvironment : public ::testing::Environment {
 public:
  void SetUp() override {
    api::RegisterHostLayer("Pass", std::make_unique<Counted<PassLayer>>);
    api::RegisterHostLayer("Drift", std::make_unique<Counted<DriftLayer>>);
    api::RegisterHostLayer("Choose", std::make_unique<Counted<ChooseLayer>>);
    api::RegisterHostLayer("Bars", std::make_unique<Counted<BarsLayer>>);
    api::RegisterHostLayer("Squares", std::make_unique<Counted<SquaresLayer>>);
    api::SessionOptions options = TestSession();
    if (const char* reduce = std::getenv("DOPPIO_TEST_REDUCE")) options.reduce = reduce;
    session.emplace(options);
  }
  void TearDown() override { session.reset(); }

  std::optional<api::Session> session;
};

const SessionEnvironment& kSessionEnvironment =
    *static_cast<SessionEnvironment*>(::testing::AddGlobalTestEnvironment(new SessionEnvironment));

}  // namespace

const api::Session& SharedSession() { return *kSessionEnvironment.session; }

Calls CallsOf(const std::string& layer) { return AllCalls().at(layer); }

api::Net NetOf(const std::string& text, const api::NetOptions& options) {
  const TempDir dir;
  return {SharedSession(), dir.Write("net.prototxt", text), options};
}

api::Solver SolverOf(const std::string& net, const std::string& fields,
                     api::SolverOptions options) {
  const TempDir dir;
  options.overrides = fields;
  return {SharedSession(),
          dir.Write("solver.prototxt",
                    "lr_policy: 'fixed' base_lr: 0.1 max_iter: 1 random_seed: 3 "
                    "snapshot_after_train: false net_param { " +
                        net + " }"),
          options};
}

Floats SomeFloats(int64_t count, uint64_t seed) {
  Floats values(count);
  for (int64_t i = 0; i < count; ++i) {
    values[i] = static_cast<float>(RandomStream(seed).Below(i, 2001)) / 1000 - 1;
  }
  return values;
}

Floats AllWeights(const api::Net& net) {
  Floats weights;
  for (const std::string& layer : net.layer_names()) {
    for (const api::Blob& blob : net.Parameters(layer)) {
      weights.insert(weights.end(), blob.values.begin(), blob.values.end());
    }
  }
  return weights;
}

}  // namespace doppio::test
