// The ops have two spatial axes. With fewer, the missing ones have extent 1. With more, the leading
// ones are unrolled: each of the kernel's positions along them is an image of its own, whose
// channels are the taps. So a 3-D convolution runs on the 2-D kernels.

#include "graph/ops/convolution.h"

#include "graph/ops/broadcast.h"
#include "graph/ops/selection.h"
#include "layers/fillers.h"
#include "layers/index_table.h"
#include "layers/sweep.h"

namespace doppio {
namespace {

enum class Direction : uint8_t { kForward, kTransposed };

// A convolution from an image to maps. A deconvolution goes from the maps to the image.
class ConvolutionBuilder {
 public:
  ConvolutionBuilder(LayerBuilder& b, const Sweep& sweep, int64_t batch, int64_t channels,
                     int64_t filters, int64_t groups)
      : b_(b),
        leading_(sweep.Part(0, std::max(sweep.rank() - 2, 0))),
        plane_(sweep.Part(leading_.rank(), sweep.rank())),
        batch_(batch),
        channels_(channels),
        filters_(filters),
        groups_(groups),
        positions_(leading_.positions.Count()),
        taps_(leading_.kernel().Count()) {
    while (plane_.rank() < 2) {
      plane_.axes.emplace_back();
      plane_.image = plane_.image.Append({1});
      plane_.positions = plane_.positions.Append({1});
    }
  }

  ValueId Convolve(ValueId image, ValueId weights, ValueId bias) {
    if (unrolls()) {
      image = b_.Emit(ops::Gather{1, true}, {b_.Reshape(image, Planes()), Table()});
    }
    const ValueId maps = b_.Emit(ops::Convolution{window(), groups_},
                                 {b_.Reshape(image, Images()), Filters(weights), bias});
    return unrolls() ? SwapMiddle(maps, positions_, filters_) : maps;
  }

  ValueId Deconvolve(ValueId maps, ValueId weights) {
    if (unrolls()) maps = SwapMiddle(maps, filters_, positions_);
    const ValueId image = b_.Emit(ops::ConvolutionDataGrad{window(), groups_},
                                  {b_.Reshape(maps, Maps()), Filters(weights)});
    if (!unrolls()) return image;
    return b_.Emit(ops::Scatter{{1, true}}, {b_.Reshape(image, UnrolledPlanes()), Table()},
                   Planes());
  }

 private:
  bool unrolls() const { return leading_.rank() > 0; }
  Window window() const { return {plane_.axes[0], plane_.axes[1]}; }

  // Shape's products saturate, so a size from a file cannot overflow before it is checked.
  Shape Images() const {
    return Shape{Shape{batch_, positions_}.Count(), Shape{channels_, taps_}.Count()}.Append(
        plane_.image);
  }
  Shape Maps() const { return Shape{Images()[0], filters_}.Append(plane_.positions); }
  Shape Planes() const {
    return {batch_, Shape{channels_, leading_.image.Count()}.Count(), plane_.image.Count()};
  }
  Shape UnrolledPlanes() const {
    return Planes().With(1, Shape{positions_, channels_, taps_}.Count());
  }

  ValueId Filters(ValueId weights) {
    return b_.Reshape(weights,
                      Shape{filters_, channels_ / groups_ * taps_}.Append(plane_.kernel()));
  }

  ValueId Table() {
    return IndexTable(b_, UnrolledPlanes()[1], Planes()[1], [&](int64_t i) {
      const int64_t place = leading_.PlaceOf(i / taps_ / channels_, i % taps_);
      return place < 0 ? place : i / taps_ % channels_ * leading_.image.Count() + place;
    });
  }

  ValueId SwapMiddle(ValueId maps, int64_t first, int64_t second) {
    const int64_t pixels = plane_.positions.Count();
    return b_.Emit(ops::Permute{{0, 2, 1, 3}}, {b_.Reshape(maps, {batch_, first, second, pixels})});
  }

  LayerBuilder& b_;
  Sweep leading_;
  Sweep plane_;
  int64_t batch_;
  int64_t channels_;
  int64_t filters_;
  int64_t groups_;
  // The kernel's positions and taps along the leading axes.
  int64_t positions_;
  int64_t taps_;
};

struct ConvolutionBlobs {
  LayerBlob weights;
  LayerBlob bias;
};

ConvolutionBlobs DeclareConvolution(const caffe::ConvolutionParameter& p, LayerBuilder& b) {
  if (p.force_nd_im2col()) b.Notice("force_nd_im2col", "kernels are chosen from the shapes");
  Sweep::CheckFields(p, b);
  return {LayerBlob(b, "weight_filler", p.weight_filler()), LayerBlob::Bias(b, p)};
}

// The axes before `axis` are the batch, and every pair of bottom and top shares the filters.
void EmitConvolution(const caffe::ConvolutionParameter& p, LayerBuilder& b, Direction direction,
                     const ConvolutionBlobs& blobs) {
  const std::vector<ValueId> bottoms = b.bottoms();
  const Shape x = b.shape(bottoms[0]);
  const int axis = b.CanonicalAxis("axis", p.axis());
  const int64_t outputs = p.num_output();
  if (x[axis] % p.group() != 0) {
    throw b.ErrorAt("group",
                    fmt::format("group {} does not divide both its {} input channels and "
                                "num_output {}",
                                p.group(), x[axis], outputs),
                    "choose a group that divides both");
  }
  const bool forward = direction == Direction::kForward;
  const Shape spatial = x.Axes(axis + 1, x.rank());
  const Sweep sweep =
      forward ? Sweep::OverImage(p, b, spatial) : Sweep::FromPositions(p, b, spatial);
  const Shape y = x.Axes(0, axis).Append({outputs}).Append(forward ? sweep.positions : sweep.image);
  b.CheckSize(y);

  const int64_t channels = forward ? x[axis] : outputs;
  const int64_t filters = forward ? outputs : x[axis];
  const ValueId weights =
      blobs.weights.Bind(b, Shape{filters, channels / p.group()}.Append(sweep.kernel()));
  const ValueId bias = blobs.bias.Bind(b, {outputs});
  ConvolutionBuilder builder(b, sweep, x.Count(0, axis), channels, filters, p.group());
  for (int i = 0; i < std::ssize(bottoms); ++i) {
    if (b.shape(bottoms[i]) != x) {
      throw b.BadBottom(i, fmt::format("but {}; they must be alike", b.DescribeBottom(0)));
    }
    ValueId top = b.Reshape(forward ? builder.Convolve(bottoms[i], weights, bias)
                                    : builder.Deconvolve(bottoms[i], weights),
                            y);
    if (!forward && bias != kNoValue) top = b.Emit(ops::Affine{axis}, {top, kNoValue, bias});
    b.SetTop(i, top);
  }
}

void Build(const caffe::ConvolutionParameter& p, LayerBuilder& b, Direction direction) {
  b.ExpectBlobs({1, LayerBuilder::kAny}, std::max(static_cast<int>(b.bottoms().size()), 1));
  const int64_t outputs = b.Positive("num_output", p.num_output());
  if (p.group() == 0 || outputs % p.group() != 0) {
    throw b.ErrorAt("group",
                    fmt::format("group {} does not divide num_output {}", p.group(), outputs),
                    "choose a group that divides both it and the input channels");
  }
  EmitConvolution(p, b, direction, DeclareConvolution(p, b));
}

void BuildConvolution(const caffe::LayerParameter& layer, LayerBuilder& b) {
  Build(layer.convolution_param(), b, Direction::kForward);
}
DOPPIO_REGISTER_LAYER_AS(Convolution, kProduct, "convolution_param");

// Deconvolution: the transpose of a Convolution with the same settings.
void BuildDeconvolution(const caffe::LayerParameter& layer, LayerBuilder& b) {
  Build(layer.convolution_param(), b, Direction::kTransposed);
}
DOPPIO_REGISTER_LAYER_AS(Deconvolution, kProduct, "convolution_param");

// DepthwiseConvolution: one fork's name for a Convolution, which it runs faster with many groups.
void BuildDepthwiseConvolution(const caffe::LayerParameter& layer, LayerBuilder& b) {
  BuildConvolution(layer, b);
}
DOPPIO_REGISTER_LAYER_AS(DepthwiseConvolution, kProduct, "convolution_param");

// ConvolutionDepthwise: another fork's, which has one filter for each channel.
void BuildConvolutionDepthwise(const caffe::LayerParameter& layer, LayerBuilder& b) {
  caffe::ConvolutionParameter p = layer.convolution_param();
  b.ExpectBlobs(1, 1);
  const ConvolutionBlobs blobs = DeclareConvolution(p, b);
  const auto channels =
      static_cast<uint32_t>(b.shape(b.bottom(0))[b.CanonicalAxis("axis", p.axis())]);
  constexpr const char* kWhy = "ConvolutionDepthwise has one filter for each channel";
  if (p.has_group() && p.group() != channels) b.Notice("group", kWhy);
  if (p.has_num_output() && p.num_output() != channels) b.Notice("num_output", kWhy);
  p.set_group(channels);
  p.set_num_output(channels);
  EmitConvolution(p, b, Direction::kForward, blobs);
}
DOPPIO_REGISTER_LAYER_AS(ConvolutionDepthwise, kProduct, "convolution_param");

}  // namespace
}  // namespace doppio
