#include "data/sources/image_fitter.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "caffe.pb.h"
#include "data/images/augment.h"

namespace doppio {
namespace {

// A part that random_aspect_ratio_param draws is cropped whatever the mean.
bool CropsInTheFeed(const caffe::TransformationParameter& p) {
  const bool draws_parts = p.has_random_aspect_ratio_param() && !p.has_random_resize_param();
  return p.crop_size() > 0 && (!p.has_mean_file() || draws_parts);
}

const char* NameOfType(bool is_float) { return is_float ? "floats" : "bytes"; }

}  // namespace

ImageFitter::ImageFitter(const SourceOptions& options, const ImageView& first,
                         std::string resize_fix)
    : transform_(options.settings.transform_param()),
      training_(options.settings.phase() == caffe::TRAIN),
      samples_(options.samples),
      resize_fix_(std::move(resize_fix)),
      resamples_(Resamples(transform_)),
      crops_(CropsInTheFeed(transform_)),
      own_sizes_(options.own_sizes && !crops_ && !transform_.has_mean_file()),
      pad_(transform_.pad()) {
  Image resampled;
  if (resamples_) resampled = Resample(first, samples_);
  const ImageView image = resamples_ ? ImageView::Of(resampled) : first;
  first_ = image.shape();
  const int64_t crop = transform_.crop_size();
  field_ = {.shape = {image.channels, crops_ ? crop : image.height + 2 * pad_,
                      crops_ ? crop : image.width + 2 * pad_},
            .is_float = image.is_float};
  ExpectFit(image);
}

void ImageFitter::Fit(ImageView image, const Sample& sample, Batch batch,
                      const std::function<Error(const Error&)>& place) const try {
  ExpectSameKind(image);
  const RandomStream random = samples_.Fork(sample.serial);
  Image resampled;
  if (resamples_) {
    resampled = Resample(image, random);
    image = ImageView::Of(resampled);
  }
  if (own_sizes_) {
    batch->Reshape({image.channels, image.height + 2 * pad_, image.width + 2 * pad_});
    batch->size_error.reset();
    if (image.shape() != first_)
      batch->size_error = place(SizeError(image, "the net cannot take it"));
  } else {
    ExpectFit(image);
  }
  const Shape& window = batch->fields[0].shape;
  // These are the same random draws as the Transform op makes.
  const auto corner = [&](int draw, int64_t extent, int64_t crop) {
    const int64_t slack = extent + 2 * pad_ - crop;
    return (training_ ? static_cast<int64_t>(random.Below(draw, slack + 1)) : slack / 2) - pad_;
  };
  CopyWindow(image, corner(0, image.height, window[1]), corner(1, image.width, window[2]), window,
             RowOf<std::byte>(batch, 0, sample, window.Count() * field_.element_bytes()));
} catch (const Error& error) {
  throw place(error);
}

Image ImageFitter::Resample(const ImageView& image, RandomStream random) const {
  if (image.is_float || (image.channels != 1 && image.channels != 3)) {
    throw Error("",
                fmt::format("is {} {}, but only grey or colour bytes can be resized",
                            image.shape().ToString(), NameOfType(image.is_float)),
                "remove random_resize_param and random_aspect_ratio_param");
  }
  const Resampling plan = DrawResampling(transform_, image.height, image.width, random);
  if (Shape{plan.height, plan.width}.Count() > kMaxImagePixels) {
    throw Error("",
                fmt::format("is {} and would be resized to {}x{}, which is over {} pixels",
                            image.shape().ToString(), plan.height, plan.width, kMaxImagePixels),
                "remove that image, or lower the sizes in transform_param");
  }
  const std::span bytes(static_cast<const uint8_t*>(image.data), image.shape().Count());
  const Image whole =
      image.interleaved
          ? Image{image.height, image.width, image.channels, {bytes.begin(), bytes.end()}}
          : MergeChannels(bytes, image.channels, image.height, image.width);
  return Resize(whole, plan.part, plan.height, plan.width, plan.method);
}

void ImageFitter::ExpectSameKind(const ImageView& image) const {
  if (image.is_float != field_.is_float) {
    throw Error("",
                fmt::format("holds {}, but the first record holds {}", NameOfType(image.is_float),
                            NameOfType(field_.is_float)),
                "write all records alike");
  }
  if (image.channels != first_[0]) {
    throw Error(
        "",
        fmt::format("has {} channel(s), but the first record has {}", image.channels, first_[0]),
        image.interleaved ? "set force_color: true or force_gray: true in transform_param"
                          : "convert the images again, all in colour or all with --gray");
  }
}

void ImageFitter::ExpectFit(const ImageView& image) const {
  if (crops_) {
    if (std::min(image.height, image.width) + 2 * pad_ >= transform_.crop_size()) return;
    throw Error("",
                fmt::format("is {}, too small for crop_size {}", image.shape().ToString(),
                            transform_.crop_size()),
                fmt::format("{}; or enlarge them with random_resize_param, or lower crop_size",
                            resize_fix_));
  }
  if (image.height == first_[1] && image.width == first_[2]) return;
  throw SizeError(image, transform_.has_mean_file() ? "a mean_file suits only one size"
                                                    : "only with batch_size 1 may sizes differ");
}

Error ImageFitter::SizeError(const ImageView& image, std::string_view why) const {
  return {"",
          fmt::format("is {}, but the first record is {}, and {}", image.shape().ToString(),
                      first_.ToString(), why),
          fmt::format("{}; or use crop_size, with mean_value for a mean", resize_fix_)};
}

void ImageFitter::CopyWindow(const ImageView& image, int64_t top, int64_t left, const Shape& window,
                             std::byte* target) const {
  const auto* source = static_cast<const std::byte*>(image.data);
  const int64_t height = window[1];
  const int64_t width = window[2];
  const int64_t row_bytes = window.Count() * field_.element_bytes();
  if (!image.interleaved && pad_ == 0 && height == image.height && width == image.width) {
    std::memcpy(target, source, row_bytes);
    return;
  }
  if (pad_ > 0) std::memset(target, 0, row_bytes);
  const int64_t first_column = std::max<int64_t>(left, 0);
  const int64_t columns = std::min(left + width, image.width) - first_column;
  if (columns <= 0) return;
  const int64_t end_row = std::min(top + height, image.height);
  const int64_t channels = image.channels;
  const int64_t element = field_.element_bytes();
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t row = std::max<int64_t>(top, 0); row < end_row; ++row) {
      std::byte* to =
          target + ((channel * height + row - top) * width + first_column - left) * element;
      if (image.interleaved) {
        const std::byte* from = source + (row * image.width + first_column) * channels + channel;
        for (int64_t i = 0; i < columns; ++i) to[i] = from[i * channels];
      } else {
        const int64_t from = (channel * image.height + row) * image.width + first_column;
        std::memcpy(to, source + from * element, columns * element);
      }
    }
  }
}

}  // namespace doppio
