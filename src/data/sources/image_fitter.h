#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "data/images/image.h"
#include "data/images/image_part.h"
#include "data/images/resize.h"
#include "data/sources/record_source.h"

namespace caffe {
class TransformationParameter;
}

namespace doppio {

// A view of an image in memory that something else owns.
struct ImageView {
  const void* data = nullptr;
  int64_t channels = 0;
  int64_t height = 0;
  int64_t width = 0;
  bool is_float = false;  // Whether the values are floats and not bytes.
  // Whether the bytes are interleaved, as in Image, and not stored channel after channel.
  bool interleaved = false;
  // The rectangle whose values `data` holds. Only interleaved bytes may be less than the whole.
  Rectangle held{0, 0, height, width};
  bool is_mask = false;

  static ImageView Of(const Image& image) {
    ImageView view{image.pixels.data(), image.channels, image.height, image.width, false, true};
    view.is_mask = image.is_mask;
    return view;
  }
  static ImageView Of(const ImagePart& part) {
    ImageView view = Of(part.image);
    view.height = part.height;
    view.width = part.width;
    view.held = part.held;
    return view;
  }
  Shape shape() const { return {channels, height, width}; }
};

// Brings a source's images to the one shape that a batch needs: resamples, pads and crops them.
// It also orders their channels, and does the augmentation that works on bytes.
// With a mean file, whose values go by the uncropped position, the crop is left to the Transform op
// and all images must have one size. Either way a sample gets the same crop. With neither a crop
// nor a mean file, a batch of one image takes that image's size.
//
// Errors have no place, and their cause continues a sentence about the image, such as "is 3x4x4".
class ImageFitter {
 public:
  // `stored_order` is that of colour images, if it is known. `resize_fix` says how the user can
  // bring the images to one size. Throws Error.
  ImageFitter(const SourceOptions& options, const ImageView& first,
              std::optional<ChannelOrder> stored_order, std::string resize_fix);

  const Field& field() const { return field_; }
  // The order of the batch's channels, if the images are in colour and it is known.
  std::optional<ChannelOrder> channel_order() const { return order_; }
  // Whether Fit does more than copy.
  bool is_costly() const { return resamples_ || distorts_; }

  // Returns what tells the part of the sample's image that Fit reads. Any thread may use it.
  ChoosePart PartFor(const Sample& sample) const;

  // Writes the sample's row of field 0. Any thread may call it. `place` gives an Error its place,
  // and the start of its cause. Throws Error.
  void Fit(ImageView image, const Sample& sample, Batch batch,
           const std::function<Error(const Error&)>& place) const;

 private:
  // Draws how the image is resampled. Throws Error if it cannot be.
  Resampling PlanFor(const ImageView& image, RandomStream random) const;
  // Returns the rectangle that a sample takes from a resampled image. Padding lies outside it.
  Rectangle WindowIn(int64_t height, int64_t width, RandomStream random) const;
  // Returns the part of an image of this size that `window` shows. It is never empty.
  Rectangle ShownBy(const Rectangle& window, int64_t height, int64_t width) const;
  void ChooseOrder(const ImageView& first, std::optional<ChannelOrder> stored_order);
  void ExpectSameKind(const ImageView& image) const;
  // Returns the error for an image whose size differs from the first image's.
  Error SizeError(const ImageView& image, std::string_view why) const;
  void ExpectFit(const ImageView& image) const;
  // Copies `window` to `target`, channel after channel, with zeros outside the image.
  void CopyWindow(const ImageView& image, const Rectangle& window, std::byte* target) const;
  // Does the same value by value, so that it can reflect the padding and mirror the window.
  template <typename T>
  void GatherWindow(const ImageView& image, const Rectangle& window, bool mirrors, T* target) const;

  const caffe::TransformationParameter& transform_;
  const bool training_;
  const RandomStream samples_;
  const std::string resize_fix_;
  const bool resamples_;
  const bool crops_;
  const bool own_sizes_;
  const int64_t pad_;
  const bool reflects_;
  const bool alternates_;
  const bool distorts_;
  std::optional<ChannelOrder> order_;
  bool swaps_ = false;  // Whether the batch has the channels in reverse.
  Shape first_;         // The first image's shape after resampling.
  Field field_;
};

}  // namespace doppio
