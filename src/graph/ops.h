#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/filler.h"
#include "graph/parameters.h"
#include "graph/update_rule.h"
#include "graph/window.h"

// Every op that a Plan can hold. Each comment gives (inputs) -> outputs; an operand in brackets may
// be absent. Operands and flags marked "fused" are set only by the fusion pass, and only if the
// Target agrees.
namespace doppio::ops {

// ---- Moving data ----

// (x) -> y, the same bytes under another shape. It costs nothing: no step runs it.
struct View {
  static constexpr std::string_view kName = "View";
  bool blocks_gradient = false;
};

// (x) -> y, the same values in y's layout and type.
struct Copy {
  static constexpr std::string_view kName = "Copy";
};

// () -> y, drawn anew for each shard.
struct Fill {
  static constexpr std::string_view kName = "Fill";
  Filler filler;
  std::string stream;  // Names its random numbers.
};

// (bytes, mean) -> y = (crop(mirror(bytes)) - mean) * scale. The mean has one value for each
// channel, or for each element of a record. The crop's size is y's.
struct Transform {
  static constexpr std::string_view kName = "Transform";
  float scale = 1;
  bool random_crop = false;  // Else the centre.
  bool mirror = false;
  std::string stream;
};

// ([x]...) -> y. An absent input stands for zeros.
struct Concat {
  static constexpr std::string_view kName = "Concat";
  int axis = 1;
  std::vector<int64_t> sizes;
};

// (x) -> [y]...
struct Slice {
  static constexpr std::string_view kName = "Slice";
  int axis = 1;
  std::vector<int64_t> sizes;
};

// (x) -> y, whose axis i is x's axis order[i]. Each may have either layout.
struct Permute {
  static constexpr std::string_view kName = "Permute";
  std::vector<int> order;
};

// (x, indices) -> y, whose entry j along `axis` is x's entry indices[j].
struct Gather {
  static constexpr std::string_view kName = "Gather";
  static constexpr int kPadding = -1;
  int axis = 0;
  bool pads = false;  // The index kPadding stands for zeros.
};

// (y, indices) -> x, the transpose: entries with the same index are added, in order.
struct Scatter {
  static constexpr std::string_view kName = "Scatter";
  Gather gather;
};

// ---- Element by element ----

// (x) -> y
struct Relu {
  static constexpr std::string_view kName = "Relu";
  float negative_slope = 0;
};

// (dy, gate) -> dx = dy where gate > 0, else dy * negative_slope.
struct ReluGrad {
  static constexpr std::string_view kName = "ReluGrad";
  float negative_slope = 0;
};

// (x, slopes, [gate]) -> y = x where the gate, or else x, is positive, else x * slope. There is a
// slope for each entry of axis 1, or one in all.
struct PRelu {
  static constexpr std::string_view kName = "PRelu";
  bool shared = false;
};

// (x) -> y
struct Activation {
  static constexpr std::string_view kName = "Activation";
  enum class Kind : uint8_t {
    kSigmoid,
    kTanh,
    kSoftplus,
    kAbs,
    kElu,        // x where it is positive, else a * (exp(x) - 1)
    kSwish,      // x * sigmoid(a * x)
    kThreshold,  // 1 where x > a, else 0
    kClip,       // x, but within [a, b]
    kExp,        // exp(a * x + b)
    kLog,        // c * log(a * x + b)
    kPower,      // (a * x + b) ^ c
  };
  Kind kind = Kind::kSigmoid;
  float a = 1;
  float b = 0;
  float c = 1;

  constexpr bool SlopeNeedsOnlyOutput() const {
    return kind == Kind::kSigmoid || kind == Kind::kTanh || kind == Kind::kExp;
  }
};

// (dy, y or else x) -> dx
struct ActivationGrad {
  static constexpr std::string_view kName = "ActivationGrad";
  Activation activation;
};

// (gates, previous c, carry) -> c, h. Each row of `gates` has the input, forget and output gates
// and the candidates, and `carry` has a factor for each row's previous c.
struct LstmCell {
  static constexpr std::string_view kName = "LstmCell";
};

// (gates, previous c, carry, [dc], [dh]) -> dgates, dprevious
struct LstmCellGrad {
  static constexpr std::string_view kName = "LstmCellGrad";
};

// (x...) -> y
struct Sum {
  static constexpr std::string_view kName = "Sum";
  std::vector<float> coefficients;
  bool relu = false;  // Fused.
};

// (x...) -> y
struct Product {
  static constexpr std::string_view kName = "Product";
};

// (x...) -> y
struct Max {
  static constexpr std::string_view kName = "Max";
};

// (dy, x...) -> dx of input `index`.
struct MaxGrad {
  static constexpr std::string_view kName = "MaxGrad";
  int index = 0;
};

// (x) -> y. The mask is recomputed, not stored, so the op is its own gradient.
struct Dropout {
  static constexpr std::string_view kName = "Dropout";
  float ratio = 0.5;
  std::string stream;
};

// ---- Broadcasts and reductions ----

// (x, [scale], [shift]) -> y. The operands cover `axes` axes of x from `axis` on.
struct Affine {
  static constexpr std::string_view kName = "Affine";
  enum Input { kX, kScale, kShift };
  int axis = 1;
  int axes = 1;
};

// (a, [b]) -> the sums of a * b over all but `axes` axes from `axis` on.
struct SumAround {
  static constexpr std::string_view kName = "SumAround";
  int axis = 1;
  int axes = 1;
};

// ---- Products ----

// (a, b, [bias]) -> y, all matrices but the bias, which is added to each row.
struct MatMul {
  static constexpr std::string_view kName = "MatMul";
  bool transpose_a = false;
  bool transpose_b = false;
  bool relu = false;  // Fused.
};

// (x, weights, [bias]) -> y
struct Convolution {
  static constexpr std::string_view kName = "Convolution";
  Window window;
  int64_t groups = 1;
  bool relu = false;  // Fused.
};

// Some gradient ops take fused inputs that finish the gradient while it is in registers:
// dx = dx + addend where gate > 0, else 0.
inline constexpr int kAddendInput = 2;
inline constexpr int kGateInput = 3;

// (dy, weights, [addend], [gate]) -> dx. It is also a deconvolution's forward pass.
struct ConvolutionDataGrad {
  static constexpr std::string_view kName = "ConvolutionDataGrad";
  Window window;
  int64_t groups = 1;
};

// (x, dy) -> dweights, [dbias]. The last is fused.
struct ConvolutionWeightGrad {
  static constexpr std::string_view kName = "ConvolutionWeightGrad";
  Window window;
  int64_t groups = 1;
};

// ---- Neighbourhoods ----

// (x) -> y, [winners]. A winner is the row-major position in its window of the first maximum.
struct Pool {
  static constexpr std::string_view kName = "Pool";
  Window window;
  bool max = true;    // Else the average.
  bool relu = false;  // Fused.
};

// (dy, [winners], [addend], [gate]) -> dx
struct PoolGrad {
  static constexpr std::string_view kName = "PoolGrad";
  Pool pool;
};

// (x) -> y, 32-bit winners as Pool's, [places]. Takes one value of each window: the first maximum,
// or one drawn in proportion to its size. A place is its row-major position in the image.
struct PickInWindow {
  static constexpr std::string_view kName = "PickInWindow";
  Window window;
  bool random = false;
  std::string stream;
};

// (x) -> y = x * (k + alpha * the sum of squares around x) ^ -beta
struct Lrn {
  static constexpr std::string_view kName = "Lrn";
  bool within_channel = false;
  int64_t size = 5;
  float alpha = 1;  // Already divided by the window's area.
  float beta = 0.75;
  float k = 1;
};

// (dy, x, [addend], [gate]) -> dx
struct LrnGrad {
  static constexpr std::string_view kName = "LrnGrad";
  Lrn lrn;
};

// ---- Batch normalisation; x has four axes ----

// (x) -> mean, biased variance, for each channel. NormalizeGrad accounts for their gradient.
struct BatchStatistics {
  static constexpr std::string_view kName = "BatchStatistics";
};

// (mean sum, variance sum, weight) -> mean, variance
struct StoredStatistics {
  static constexpr std::string_view kName = "StoredStatistics";
};

// (x, mean, variance, [scale], [shift], [addend]) -> y. The last three inputs are fused.
struct Normalize {
  static constexpr std::string_view kName = "Normalize";
  enum Input { kX, kMean, kVariance, kScale, kShift, kAddend };
  float epsilon = 0;
  bool batch_statistics = true;  // The mean and the variance are those of x.
  bool relu = false;             // Fused.
};

// (dy, x, mean, variance, [scale], [shift], [addend]) -> [dx], [dscale], [dshift]. The addend is
// fused, and is added to dx.
struct NormalizeGrad {
  static constexpr std::string_view kName = "NormalizeGrad";
  enum Input { kDy, kX, kMean, kVariance, kScale, kShift, kAddend };
  float epsilon = 0;
  bool batch_statistics = true;
  bool relu = false;  // Fused: dy counts only where Normalize gave a positive value.
};

// ---- Scores and losses ----

// (x) -> y
struct Softmax {
  static constexpr std::string_view kName = "Softmax";
  int axis = 1;
};

// (dy, y) -> dx
struct SoftmaxGrad {
  static constexpr std::string_view kName = "SoftmaxGrad";
  int axis = 1;
};

// (x, labels) -> loss, probabilities
struct SoftmaxLoss {
  static constexpr std::string_view kName = "SoftmaxLoss";
  int axis = 1;
  std::optional<int> ignore_label;
  std::optional<int64_t> divisor;  // Else the number of labels that are not ignored.
};

// (dloss, probabilities, labels) -> dx
struct SoftmaxLossGrad {
  static constexpr std::string_view kName = "SoftmaxLossGrad";
  SoftmaxLoss loss;
};

// (x, labels, [softmax of x], [matrix], [its rows' sums]) -> loss, divisor. The other losses that
// add a term for each element of x; device/loss_terms.h has them.
struct ScoreLoss {
  static constexpr std::string_view kName = "ScoreLoss";
  enum Input { kX, kLabels, kProbabilities, kMatrix, kRowSums };
  enum class Kind : uint8_t {
    // A label is the class of a vector of scores along `axis`.
    kHinge,
    kSquaredHinge,
    kMultinomial,
    kInfogain,
    kSmoothedSoftmax,
    // That axis has one entry, and the label is its target.
    kSigmoidCrossEntropy,
    kContrastive,  // Of squared distances.
    kLegacyContrastive,
  };
  Kind kind = Kind::kHinge;
  int axis = 1;
  std::optional<int> ignore_label;
  std::optional<int64_t> divisor;  // Else the number of labels that are not ignored.
  float setting = 0;               // The margin, or the smoothing.
};

// (ScoreLoss's five inputs, dloss, divisor) -> dx
struct ScoreLossGrad {
  static constexpr std::string_view kName = "ScoreLossGrad";
  enum Input { kDloss = 5, kDivisor };
  ScoreLoss loss;
};

// (x) -> indices, values: the largest along `axis`, in falling order, as many as the outputs hold.
struct TopK {
  static constexpr std::string_view kName = "TopK";
  int axis = 1;
};

// (x) -> factor * the sum of the squares of x
struct SumOfSquares {
  static constexpr std::string_view kName = "SumOfSquares";
  float factor = 1;
};

// (scores, labels) -> accuracy, [accuracy of each class]
struct Accuracy {
  static constexpr std::string_view kName = "Accuracy";
  int axis = 1;
  int64_t top_k = 1;
  std::optional<int> ignore_label;
};

// (x...) -> y..., row-major floats, computed by the host on any device. It serves layers that have
// no kernels. One without outputs is there for its side effect, and always runs.
struct Host {
  static constexpr std::string_view kName = "Host";
  using Function = std::function<void(std::span<const std::span<const float>> inputs,
                                      std::span<const std::span<float>> outputs)>;
  Function forward;
  Function backward;  // (x..., dy...) -> dx...; without it no gradient passes.
};

// ---- Combining shards, and the solver. All but the first work in place on flat buffers ----

// (x) -> x * weight * decay ^ (the number of shards after this one in the step). Summed over the
// shards, that is what a running sum gains by taking them in order.
struct ShardShare {
  static constexpr std::string_view kName = "ShardShare";
  float weight = 1;
  float decay = 1;
};

// (gradients, sums). Adds this shard's gradients to those of the rank's earlier shards. After its
// last shard, the total is in `gradients`.
struct AddShard {
  static constexpr std::string_view kName = "AddShard";
  Range range;
};

// (gradients) -> the norm of `measured`, or NaN if anything there or in `checked` is not finite.
struct GradientNorm {
  static constexpr std::string_view kName = "GradientNorm";
  std::vector<Range> measured;
  std::vector<Range> checked;
};

// (parameters, gradients, norm). If the norm is finite: sum = decay ^ shards * sum + shares.
struct RunningSumUpdate {
  static constexpr std::string_view kName = "RunningSumUpdate";
  struct Segment {
    Range range;
    float decay = 1;
  };
  std::vector<Segment> segments;
};

// (parameters, gradients, norm, history). If the norm is finite: clips, averages over the shards,
// decays and applies the rule: in one pass, or in two if the rule needs the norms of each segment.
struct SolverUpdate {
  static constexpr std::string_view kName = "SolverUpdate";
  struct Segment {
    Range range;
    float lr_mult = 1;
    float decay_mult = 1;
    bool has_gradient = true;  // Else it is zero; weight decay still acts.
  };
  UpdateRule rule;
  std::vector<Segment> segments;
};

}  // namespace doppio::ops

namespace doppio {

using AnyOp =
    std::variant<ops::View, ops::Copy, ops::Fill, ops::Transform, ops::Concat, ops::Slice,
                 ops::Permute, ops::Gather, ops::Scatter, ops::PRelu, ops::Activation,
                 ops::ActivationGrad, ops::LstmCell, ops::LstmCellGrad, ops::Relu, ops::ReluGrad,
                 ops::Sum, ops::Product, ops::Max, ops::MaxGrad, ops::Dropout, ops::Affine,
                 ops::SumAround, ops::MatMul, ops::Convolution, ops::ConvolutionDataGrad,
                 ops::ConvolutionWeightGrad, ops::Pool, ops::PoolGrad, ops::PickInWindow, ops::Lrn,
                 ops::LrnGrad, ops::BatchStatistics, ops::StoredStatistics, ops::Normalize,
                 ops::NormalizeGrad, ops::Softmax, ops::SoftmaxGrad, ops::SoftmaxLoss,
                 ops::SoftmaxLossGrad, ops::ScoreLoss, ops::ScoreLossGrad, ops::TopK,
                 ops::SumOfSquares, ops::Accuracy, ops::Host, ops::ShardShare, ops::AddShard,
                 ops::GradientNorm, ops::RunningSumUpdate, ops::SolverUpdate>;

// Copying so large a variant takes seconds to compile, so that is done in one file only.
struct Op : AnyOp {
  using AnyOp::AnyOp;
  Op(const Op& other);
  Op(Op&& other) noexcept;
  Op& operator=(const Op& other);
  Op& operator=(Op&& other) noexcept;
  ~Op();
};

}  // namespace doppio
