#pragma once

#include <vector>

#include "graph/window.h"
#include "layers/layer_builder.h"

namespace doppio {

// How the kernel of a convolution_param moves over any number of spatial axes.
struct Sweep {
  std::vector<WindowAxis> axes;
  Shape image;      // The extents that the kernel moves over.
  Shape positions;  // How often the kernel stops along each axis.

  // Checks all that holds for any number of axes. Throws Error.
  static void CheckFields(const caffe::ConvolutionParameter& p, const LayerBuilder& b);
  // `spatial` is the first bottom's image, or for a deconvolution its positions. Both throw Error.
  static Sweep OverImage(const caffe::ConvolutionParameter& p, const LayerBuilder& b,
                         const Shape& spatial);
  static Sweep FromPositions(const caffe::ConvolutionParameter& p, const LayerBuilder& b,
                             const Shape& spatial);

  int rank() const { return image.rank(); }
  Shape kernel() const;
  // The sweep along axes [begin, end).
  Sweep Part(int begin, int end) const;
  // Where a tap of the kernel lies in the image, or Gather::kPadding. All three count row-major.
  int64_t PlaceOf(int64_t position, int64_t tap) const;
};

}  // namespace doppio
