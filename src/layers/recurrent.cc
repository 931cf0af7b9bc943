// RNN and LSTM, unrolled over time. Their bottoms are x (T x N x ...), flags (T x N) that are 0
// where a sequence starts, perhaps an input for all steps (N x ...), and with expose_hidden the
// first states, whose last values then are further tops.

#include <algorithm>

#include "graph/ops/activations.h"
#include "graph/ops/broadcast.h"
#include "graph/ops/elementwise.h"
#include "graph/ops/host.h"
#include "graph/ops/lstm.h"
#include "graph/ops/matmul.h"
#include "graph/ops/movement.h"
#include "layers/fillers.h"

namespace doppio {
namespace {

// Each step adds ops to the Plan, so their number is bounded.
constexpr int64_t kMostSteps = 100'000;

class Unroller {
 public:
  // A step has `gates` sums for each unit, and hands on `states` values for each. The layer
  // itself calls Dense `outer` times.
  Unroller(const caffe::LayerParameter& layer, LayerBuilder& b, int gates, int states, int outer)
      : p_(layer.recurrent_param()), b_(b), state_count_(states) {
    const int exposed = p_.expose_hidden() ? states : 0;
    b.ExpectBlobs({2 + exposed, 3 + exposed}, 1 + exposed);
    if (p_.debug_info()) {
      throw b.ErrorAt("debug_info", "debug_info is not supported", "remove it");
    }
    units_ = b.Positive("num_output", p_.num_output());
    width_ = gates * units_;
    first_exposed_ = layer.bottom_size() - exposed;
    const int fixed_inputs = first_exposed_ - 2;
    weights_ = LayerBlob(b, "weight_filler", p_.weight_filler(), 2 + fixed_inputs + outer);
    biases_ = LayerBlob(b, "bias_filler", p_.bias_filler(), 1 + outer);
    const Shape x = b.shape(b.bottom(0));
    if (x.rank() < 2) throw b.BadBottom(0, "but it needs axes for the time and for the streams");
    if (x[0] > kMostSteps) {
      throw b.BadBottom(0, fmt::format("and a sequence may have {} steps at most", kMostSteps));
    }
    if (b.shape(b.bottom(1)) != x.Axes(0, 2)) {
      throw b.BadBottom(1, fmt::format("but the flags must be {}", x.Axes(0, 2).ToString()));
    }
    steps_ = x[0];
    streams_ = x[1];
    inputs_ = ByStep(InputSums());
    flags_ = ByStep(b.Reshape(b.Detach(b.bottom(1)), {steps_ * streams_, 1}));
    recurrent_weights_ = Weights(width_, units_);
    if (b.options().batches_in_turn && !p_.expose_hidden()) RequireFreshSequences();
  }

  int64_t steps() const { return steps_; }
  int64_t units() const { return units_; }
  ValueId flags(int64_t step) const { return flags_[step]; }

  ValueId FirstState(int slot) {
    const Shape shape{streams_, units_};
    if (!p_.expose_hidden()) return b_.Recall(slot, shape);
    const int bottom = first_exposed_ + slot;
    if (b_.shape(b_.bottom(bottom)) != Shape{1}.Append(shape)) {
      throw b_.BadBottom(bottom, fmt::format("but a state must be 1x{}", shape.ToString()));
    }
    return b_.Reshape(b_.Detach(b_.bottom(bottom)), shape);
  }

  // Returns the sums that the gates' functions are applied to, given the previous step's output.
  ValueId GateSums(int64_t step, ValueId h) {
    const ValueId kept = b_.Emit(ops::Affine{0, 1}, {h, flags_[step]});
    return b_.Emit(ops::Sum{{1, 1}}, {Project(kept, recurrent_weights_), inputs_[step]});
  }

  ValueId Join(const std::vector<ValueId>& outputs) {
    return b_.Emit(ops::Concat{0, std::vector(steps_, streams_)}, outputs);
  }

  // Makes weights and a bias, and applies them to each row.
  ValueId Dense(ValueId rows, int64_t outputs) {
    const ValueId weights = Weights(outputs, b_.shape(rows)[1]);
    return Project(rows, weights, biases_.Bind(b_, {outputs}));
  }

  // As in Caffe, no gradient passes through the states at either end.
  void Finish(ValueId joined, const std::vector<ValueId>& last_states) {
    b_.SetTop(0, b_.Reshape(joined, {steps_, streams_, units_}));
    for (int slot = 0; slot < state_count_; ++slot) {
      if (p_.expose_hidden()) {
        b_.SetTop(1 + slot, b_.Reshape(b_.Detach(last_states[slot]), {1, streams_, units_}));
      } else {
        b_.Remember(slot, last_states[slot]);
      }
    }
  }

 private:
  // The state that a batch would go on from is being computed on another rank at the same time.
  void RequireFreshSequences() {
    const auto check = [origin = b_.OriginAt("name")](auto inputs, auto /*outputs*/) {
      if (std::ranges::all_of(inputs[0], [](float flag) { return flag == 0; })) return;
      throw origin.Fault(
          "a sequence runs on from the batch before, which another rank has, since ranks take the "
          "batches of one source in turn",
          "give each rank a source of its own with %#, start all sequences anew in each batch, or "
          "run one rank");
    };
    b_.EmitMany(ops::Host{.forward = check}, {flags_[0]}, {});
  }

  ValueId Weights(int64_t outputs, int64_t depth) { return weights_.Bind(b_, {outputs, depth}); }

  ValueId Project(ValueId rows, ValueId weights, ValueId bias = kNoValue) {
    return b_.Emit(ops::MatMul{.transpose_b = true}, {rows, weights, bias});
  }

  // The part of the gates' sums that does not depend on the state, for all steps in one product.
  ValueId InputSums() {
    const Shape rows{steps_ * streams_, b_.shape(b_.bottom(0)).CountFrom(2)};
    const ValueId sums = Dense(b_.Reshape(b_.bottom(0), rows), width_);
    if (first_exposed_ == 2) return sums;
    const Shape fixed = b_.shape(b_.bottom(2));
    if (fixed.rank() == 0 || fixed[0] != streams_) {
      throw b_.BadBottom(2, fmt::format("but its first axis must be the {} stream(s)", streams_));
    }
    const ValueId shift = Project(b_.Reshape(b_.bottom(2), {streams_, fixed.CountFrom(1)}),
                                  Weights(width_, fixed.CountFrom(1)));
    const ValueId by_step = b_.Reshape(sums, {steps_, streams_ * width_});
    return b_.Reshape(b_.Emit(ops::Affine{}, {by_step, kNoValue, shift}), b_.shape(sums));
  }

  std::vector<ValueId> ByStep(ValueId rows) {
    return b_.EmitMany(ops::Slice{0, std::vector(steps_, streams_)}, {rows});
  }

  const caffe::RecurrentParameter& p_;
  LayerBuilder& b_;
  int state_count_;
  LayerBlob weights_;
  LayerBlob biases_;
  int first_exposed_ = 0;  // The index of the first bottom that is a state.
  int64_t steps_ = 0;
  int64_t streams_ = 0;
  int64_t units_ = 0;
  int64_t width_ = 0;
  std::vector<ValueId> inputs_;
  std::vector<ValueId> flags_;
  ValueId recurrent_weights_ = kNoValue;
};

// RNN: h = tanh(W_x x + b + W_h h), and the output is tanh(W_o h + b_o).
void BuildRNN(const caffe::LayerParameter& layer, LayerBuilder& b) {
  constexpr ops::Activation kTanh{ops::Activation::Kind::kTanh};
  Unroller net(layer, b, /*gates=*/1, /*states=*/1, /*outer=*/1);
  ValueId h = net.FirstState(0);
  std::vector<ValueId> outputs(net.steps());
  for (int64_t step = 0; step < net.steps(); ++step) {
    outputs[step] = h = b.Emit(kTanh, {net.GateSums(step, h)});
  }
  net.Finish(b.Emit(kTanh, {net.Dense(net.Join(outputs), net.units())}), {h});
}
DOPPIO_REGISTER_LAYER_AS(RNN, kRecurrent, "recurrent_param");

std::vector<ValueId> Cell(LayerBuilder& b, ValueId gates, ValueId c, ValueId flags) {
  return b.EmitMany(ops::LstmCell{}, {gates, c, flags});
}

void BuildLSTM(const caffe::LayerParameter& layer, LayerBuilder& b) {
  Unroller net(layer, b, /*gates=*/4, /*states=*/2, /*outer=*/0);
  ValueId h = net.FirstState(0);
  ValueId c = net.FirstState(1);
  std::vector<ValueId> outputs(net.steps());
  for (int64_t step = 0; step < net.steps(); ++step) {
    const std::vector<ValueId> next = Cell(b, net.GateSums(step, h), c, net.flags(step));
    c = next[0];
    outputs[step] = h = next[1];
  }
  net.Finish(net.Join(outputs), {h, c});
}
DOPPIO_REGISTER_LAYER_AS(LSTM, kRecurrent, "recurrent_param");

// LSTMUnit: one step, from the previous c, the gates' sums and the flags to c and h.
void BuildLSTMUnit(const caffe::LayerParameter& /*layer*/, LayerBuilder& b) {
  b.ExpectBlobs(3, 2);
  const Shape c = b.shape(b.bottom(0));
  if (c.rank() != 3 || c[0] != 1) throw b.BadBottom(0, "but it must be 1 x streams x units");
  const auto expect = [&](int bottom, const Shape& shape) {
    if (b.shape(b.bottom(bottom)) == shape) return;
    throw b.BadBottom(
        bottom, fmt::format("but it must be {}, since {}", shape.ToString(), b.DescribeBottom(0)));
  };
  expect(1, c.With(2, 4 * c[2]));
  expect(2, c.Axes(0, 2));
  const std::vector<ValueId> next =
      Cell(b, b.bottom(1), b.Reshape(b.bottom(0), c.Axes(1, 3)), b.bottom(2));
  for (int i = 0; i < 2; ++i) b.SetTop(i, b.Reshape(next[i], c));
}
DOPPIO_REGISTER_LAYER(LSTMUnit);

}  // namespace
}  // namespace doppio
