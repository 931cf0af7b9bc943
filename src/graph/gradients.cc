#include "graph/gradients.h"

#include <glog/logging.h>

#include <limits>
#include <utility>

namespace doppio {
namespace {

// The gradient rule of each op, as a visitor.
class Differentiator {
 public:
  Differentiator(Graph& graph, const Node& node, const std::vector<ValueId>& output_gradients,
                 const std::vector<bool>& wanted)
      : graph_(graph),
        node_(node),
        output_gradients_(output_gradients),
        wanted_(wanted),
        dy_(output_gradients[0]),
        gradients_(node.inputs.size(), kNoValue) {}

  std::vector<ValueId> Run() && {
    // Of the other ops' further outputs, such as a loss's probabilities, none has a gradient.
    if (dy_ != kNoValue || node_.Is<ops::Slice, ops::Host, ops::LstmCell>()) {
      std::visit(*this, node_.op);
    }
    return std::move(gradients_);
  }

  void operator()(const ops::View& op) { Set(0, op, {dy_}); }
  void operator()(const ops::Copy& op) { Set(0, op, {dy_}); }
  void operator()(const ops::Dropout& op) { Set(0, op, {dy_}); }
  void operator()(const ops::Lrn& op) { Set(0, ops::LrnGrad{op}, {dy_, x()}); }
  void operator()(const ops::Softmax& op) { Set(0, ops::SoftmaxGrad{op.axis}, {dy_, y()}); }
  void operator()(const ops::Slice& op) {
    Set(0, ops::Concat{op.axis, op.sizes}, output_gradients_);
  }

  void operator()(const ops::Gather& op) { Set(0, ops::Scatter{op}, {dy_, node_.input(1)}); }
  void operator()(const ops::Scatter& op) { Set(0, op.gather, {dy_, node_.input(1)}); }
  void operator()(const ops::PickInWindow& op) {
    Set(0, ops::PoolGrad{{op.window}}, {dy_, node_.output(1)});
  }
  void operator()(const ops::Activation& op) {
    Set(0, ops::ActivationGrad{op}, {dy_, op.SlopeNeedsOnlyOutput() ? y() : x()});
  }

  void operator()(const ops::Pool& op) {
    UndoFusedRelu(op.relu);
    Set(0, ops::PoolGrad{{op.window, op.max}}, {dy_, node_.output(1)});
  }

  void operator()(const ops::Permute& op) {
    ops::Permute inverse = op;
    for (int axis = 0; axis < std::ssize(op.order); ++axis) inverse.order[op.order[axis]] = axis;
    Set(0, inverse, {dy_});
  }

  void operator()(const ops::PRelu& op) {
    if (Wants(1)) {
      const ops::Activation negative_part{ops::Activation::Kind::kClip,
                                          -std::numeric_limits<float>::infinity(), 0};
      Set(1, op.shared ? ops::SumAround{0, 0} : ops::SumAround{},
          {dy_, EmitLike(x(), negative_part, {x()})});
    }
    Set(0, op, {dy_, node_.input(1), x()});
  }

  void operator()(const ops::LstmCell& /*op*/) {
    Append(ops::LstmCellGrad{}, {x(), node_.input(1), node_.input(2), dy_, output_gradients_[1]},
           {GradientOrScratch(0), GradientOrScratch(1)});
  }

  void operator()(const ops::SumAround& op) {
    const ops::Affine spread{op.axis, op.axes};
    if (node_.input(1) == kNoValue) {
      Set(0, spread, {EmitLike(x(), ops::Fill{}, {}), kNoValue, dy_});
    } else {
      Set(0, spread, {node_.input(1), dy_});
      Set(1, spread, {x(), dy_});
    }
  }

  void operator()(const ops::Concat& op) {
    for (size_t i = 0; i < gradients_.size(); ++i) gradients_[i] = NewGradient(i);
    Append(ops::Slice{op.axis, op.sizes}, {dy_}, gradients_);
  }

  void operator()(const ops::Relu& op) {
    // The output has the input's sign unless the slope is negative; using it frees the input.
    Set(0, ops::ReluGrad{op.negative_slope}, {dy_, op.negative_slope < 0 ? x() : y()});
  }

  void operator()(const ops::Sum& op) {
    UndoFusedRelu(op.relu);
    for (size_t i = 0; i < gradients_.size(); ++i) {
      if (op.coefficients[i] == 1) {
        PassThrough(i);
      } else {
        Set(i, ops::Sum{{op.coefficients[i]}}, {dy_});
      }
    }
  }

  void operator()(const ops::Product& op) {
    for (size_t i = 0; i < gradients_.size(); ++i) {
      std::vector<ValueId> factors = node_.inputs;
      factors[i] = dy_;
      Set(i, op, factors);
    }
  }

  void operator()(const ops::Max& /*op*/) {
    std::vector<ValueId> inputs = node_.inputs;
    inputs.insert(inputs.begin(), dy_);
    for (size_t i = 0; i < gradients_.size(); ++i) {
      Set(i, ops::MaxGrad{static_cast<int>(i)}, inputs);
    }
  }

  void operator()(const ops::Affine& op) {
    const ops::SumAround sum{op.axis, op.axes};
    Set(ops::Affine::kShift, sum, {dy_});
    Set(ops::Affine::kScale, sum, {dy_, x()});
    if (const ValueId scale = node_.input(ops::Affine::kScale); scale != kNoValue) {
      Set(0, op, {dy_, scale});
    } else {
      PassThrough(0);
    }
  }

  void operator()(const ops::MatMul& op) {
    CHECK(!op.transpose_a) << "no layer emits this";
    UndoFusedRelu(op.relu);
    Set(2, ops::SumAround{}, {dy_});
    Set(1, ops::MatMul{.transpose_a = true},
        op.transpose_b ? std::vector{dy_, x()} : std::vector{x(), dy_});
    Set(0, ops::MatMul{.transpose_b = !op.transpose_b}, {dy_, node_.input(1)});
  }

  void operator()(const ops::Convolution& op) {
    UndoFusedRelu(op.relu);
    // Parameters first: their bucket can leave sooner, and dx is still in cache for the next op.
    Set(2, ops::SumAround{}, {dy_});
    Set(1, ops::ConvolutionWeightGrad{op.window, op.groups}, {x(), dy_});
    Set(0, ops::ConvolutionDataGrad{op.window, op.groups}, {dy_, node_.input(1)});
  }

  void operator()(const ops::ConvolutionDataGrad& op) {
    PassThrough(ops::kAddendInput);
    Set(1, ops::ConvolutionWeightGrad{op.window, op.groups}, {dy_, x()});
    Set(0, ops::Convolution{op.window, op.groups}, {dy_, node_.input(1)});
  }

  void operator()(const ops::Normalize& op) {
    using Op = ops::Normalize;
    UndoFusedRelu(op.relu);
    PassThrough(Op::kAddend);
    std::vector<ValueId> outputs;
    for (const size_t i : {Op::kX, Op::kScale, Op::kShift}) {
      outputs.push_back(NewGradient(i));
      if (Wants(i)) gradients_[i] = outputs.back();
    }
    Append(ops::NormalizeGrad{op.epsilon, op.batch_statistics},
           {dy_, x(), node_.input(Op::kMean), node_.input(Op::kVariance), node_.input(Op::kScale)},
           outputs);
  }

  void operator()(const ops::SoftmaxLoss& op) {
    Set(0, ops::SoftmaxLossGrad{op}, {dy_, node_.output(1), node_.input(1)});
  }

  void operator()(const ops::ScoreLoss& op) {
    std::vector<ValueId> inputs = node_.inputs;
    inputs.resize(ops::ScoreLossGrad::kDloss, kNoValue);
    inputs.insert(inputs.end(), {dy_, node_.output(1)});
    Set(0, ops::ScoreLossGrad{op}, inputs);
  }

  void operator()(const ops::SumOfSquares& op) {
    const ValueId scale = EmitLike(dy_, ops::Sum{{2 * op.factor}}, {dy_});
    Set(0, ops::Affine{.axis = 0, .axes = 0}, {x(), scale});
  }

  void operator()(const ops::Host& op) {
    std::vector<ValueId> inputs = node_.inputs;
    for (size_t i = 0; i < node_.outputs.size(); ++i) {
      const ValueId gradient = output_gradients_[i];
      inputs.push_back(gradient != kNoValue ? gradient
                                            : EmitLike(node_.outputs[i], ops::Fill{}, {}));
    }
    std::vector<ValueId> outputs;
    outputs.reserve(gradients_.size());
    for (size_t i = 0; i < gradients_.size(); ++i) outputs.push_back(GradientOrScratch(i));
    Append(ops::Host{.forward = op.backward}, inputs, outputs);
  }

  template <typename Other>
  void operator()(const Other& /*op*/) {
    LOG(FATAL) << Other::kName << " has no gradient rule";
  }

 private:
  ValueId x() const { return node_.inputs[0]; }
  ValueId y() const { return node_.outputs[0]; }
  bool Wants(size_t input) const { return input < wanted_.size() && wanted_[input]; }

  ValueId NewGradient(size_t input) {
    return Wants(input) ? graph_.AddValue({.spec = graph_.spec(node_.inputs[input])}) : kNoValue;
  }

  // For a kernel that writes an input's gradient whether or not it is wanted.
  ValueId GradientOrScratch(size_t input) {
    const ValueId output = graph_.AddValue({.spec = graph_.spec(node_.inputs[input])});
    if (Wants(input)) gradients_[input] = output;
    return output;
  }

  void Append(Op op, std::vector<ValueId> inputs, std::vector<ValueId> outputs) {
    graph_.nodes.push_back(
        {std::move(op), std::move(inputs), std::move(outputs), node_.layers, /*backward=*/true});
  }

  ValueId EmitLike(ValueId model, Op op, std::vector<ValueId> inputs) {
    const ValueId output = graph_.AddValue({.spec = graph_.spec(model)});
    Append(std::move(op), std::move(inputs), {output});
    return output;
  }

  void Set(size_t input, Op op, std::vector<ValueId> inputs) {
    if (!Wants(input)) return;
    gradients_[input] = EmitLike(node_.inputs[input], std::move(op), std::move(inputs));
  }

  void PassThrough(size_t input) {
    if (Wants(input)) gradients_[input] = dy_;
  }

  // A node of its own, which fusion can then give to the op that computes dy.
  void UndoFusedRelu(bool relu) {
    if (relu) dy_ = EmitLike(y(), ops::ReluGrad{}, {dy_, y()});
  }

  Graph& graph_;
  const Node& node_;
  const std::vector<ValueId>& output_gradients_;
  const std::vector<bool>& wanted_;
  ValueId dy_;
  std::vector<ValueId> gradients_;
};

}  // namespace

bool PassesGradient(const Node& node, size_t index) {
  if (node.input(index) == kNoValue) return false;
  if (const auto* view = std::get_if<ops::View>(&node.op)) return !view->blocks_gradient;
  if (const auto* host = std::get_if<ops::Host>(&node.op)) return host->backward != nullptr;
  if (const auto* activation = std::get_if<ops::Activation>(&node.op)) {
    return activation->kind != ops::Activation::Kind::kThreshold;
  }
  if (node.Is<ops::SoftmaxLoss, ops::ScoreLoss, ops::Gather, ops::Scatter>()) return index == 0;
  if (node.Is<ops::LstmCell>()) return index <= 1;
  if (node.Is<ops::Normalize>()) {
    return index != ops::Normalize::kMean && index != ops::Normalize::kVariance;
  }
  return !node.Is<ops::Transform, ops::Accuracy, ops::TopK, ops::BatchStatistics,
                  ops::StoredStatistics>();
}

std::vector<ValueId> EmitGradients(Graph& graph, const Node& node,
                                   const std::vector<ValueId>& output_gradients,
                                   const std::vector<bool>& wanted) {
  return Differentiator(graph, node, output_gradients, wanted).Run();
}

}  // namespace doppio
