#include "data/sources/image_fitter.h"

#include <fmt/core.h>
#include <glog/logging.h>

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

// Returns what of `window` lies in an image of this size, or else the nearest row or column.
Rectangle Clip(const Rectangle& window, int64_t height, int64_t width) {
  const int64_t top = std::clamp<int64_t>(window.top, 0, height - 1);
  const int64_t left = std::clamp<int64_t>(window.left, 0, width - 1);
  return {top, left, std::clamp(window.top + window.height, top + 1, height) - top,
          std::clamp(window.left + window.width, left + 1, width) - left};
}

// Returns a view that has the shape of the resampled image, and no values.
ImageView Outline(const ImageView& image, const Resampling& plan) {
  return {nullptr, image.channels, plan.height, plan.width, false, true};
}

// Resamples as much of the image as `window` of the result needs.
ImagePart Resample(const ImageView& image, const Resampling& plan, const Rectangle& window) {
  const auto* pixels = static_cast<const uint8_t*>(image.data);
  Image merged;
  if (!image.interleaved) {
    merged = MergeChannels(std::span(pixels, image.shape().Count()), image.channels, image.height,
                           image.width);
    pixels = merged.pixels.data();
  }
  const Rectangle held = Clip(window, plan.height, plan.width);
  return {plan.height, plan.width, held,
          ResizeWindow(pixels, image.channels, image.held, plan, held)};
}

// Copies a run of interleaved pixels to planes that lie `plane` bytes apart.
void SplitPixels(const std::byte* from, int64_t pixels, int64_t channels, std::byte* to,
                 int64_t plane) {
  if (channels == 1) {
    std::memcpy(to, from, pixels);
    return;
  }
  DCHECK_EQ(channels, 3);
#pragma GCC unroll 4
  for (int64_t i = 0; i < pixels; ++i) {
    to[i] = from[3 * i];
    to[plane + i] = from[3 * i + 1];
    to[2 * plane + i] = from[3 * i + 2];
  }
}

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
  const ImageView image = resamples_ ? Outline(first, PlanFor(first, samples_)) : first;
  first_ = image.shape();
  const int64_t crop = transform_.crop_size();
  field_ = {.shape = {image.channels, crops_ ? crop : image.height + 2 * pad_,
                      crops_ ? crop : image.width + 2 * pad_},
            .is_float = image.is_float};
  ExpectFit(image);
}

ChoosePart ImageFitter::PartFor(const Sample& sample) const {
  return [this, random = samples_.Fork(sample.serial)](int64_t height, int64_t width) {
    if (!resamples_) return Clip(WindowIn(height, width, random), height, width);
    const Resampling plan = DrawResampling(transform_, height, width, random);
    const Rectangle window = WindowIn(plan.height, plan.width, random);
    return InputOfWindow(plan, Clip(window, plan.height, plan.width));
  };
}

void ImageFitter::Fit(ImageView image, const Sample& sample, Batch batch,
                      const std::function<Error(const Error&)>& place) const try {
  ExpectSameKind(image);
  const RandomStream random = samples_.Fork(sample.serial);
  ImagePart resampled;
  if (resamples_) {
    const Resampling plan = PlanFor(image, random);
    resampled = Resample(image, plan, WindowIn(plan.height, plan.width, random));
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
  const int64_t bytes = batch->fields[0].shape.Count() * field_.element_bytes();
  CopyWindow(image, WindowIn(image.height, image.width, random),
             RowOf<std::byte>(batch, 0, sample, bytes));
} catch (const Error& error) {
  throw place(error);
}

Rectangle ImageFitter::WindowIn(int64_t height, int64_t width, RandomStream random) const {
  if (!crops_) return {-pad_, -pad_, height + 2 * pad_, width + 2 * pad_};
  const int64_t crop = transform_.crop_size();
  // These are the same random draws as the Transform op makes. ExpectFit refuses a negative slack.
  const auto corner = [&](int draw, int64_t extent) {
    const int64_t slack = std::max<int64_t>(extent + 2 * pad_ - crop, 0);
    return (training_ ? static_cast<int64_t>(random.Below(draw, slack + 1)) : slack / 2) - pad_;
  };
  return {corner(0, height), corner(1, width), crop, crop};
}

Resampling ImageFitter::PlanFor(const ImageView& image, RandomStream random) const {
  if (image.is_float || (image.channels != 1 && image.channels != 3)) {
    throw Error("",
                fmt::format("is {} {}, but only grey or colour bytes can be resized",
                            image.shape().ToString(), NameOfType(image.is_float)),
                "remove random_resize_param and random_aspect_ratio_param");
  }
  Resampling plan = DrawResampling(transform_, image.height, image.width, random);
  if (image.is_mask) plan.method = Interpolation::kNearest;
  if (Shape{plan.height, plan.width}.Count() > kMaxImagePixels) {
    throw Error("",
                fmt::format("is {} and would be resized to {}x{}, which is over {} pixels",
                            image.shape().ToString(), plan.height, plan.width, kMaxImagePixels),
                "remove that image, or lower the sizes in transform_param");
  }
  return plan;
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

void ImageFitter::CopyWindow(const ImageView& image, const Rectangle& window,
                             std::byte* target) const {
  const auto* source = static_cast<const std::byte*>(image.data);
  const auto [top, left, height, width] = window;
  const int64_t channels = image.channels;
  const int64_t element = field_.element_bytes();
  const int64_t plane = height * width * element;
  if (!image.interleaved && pad_ == 0 && height == image.height && width == image.width) {
    std::memcpy(target, source, channels * plane);
    return;
  }
  if (pad_ > 0) std::memset(target, 0, channels * plane);
  const int64_t first_column = std::max<int64_t>(left, 0);
  const int64_t columns = std::min(left + width, image.width) - first_column;
  if (columns <= 0) return;
  const int64_t end_row = std::min(top + height, image.height);
  const Rectangle& held = image.held;
  for (int64_t row = std::max<int64_t>(top, 0); row < end_row; ++row) {
    const int64_t pixel = (row - held.top) * held.width + first_column - held.left;
    std::byte* to = target + ((row - top) * width + first_column - left) * element;
    if (image.interleaved) {
      SplitPixels(source + pixel * channels, columns, channels, to, plane);
      continue;
    }
    for (int64_t channel = 0; channel < channels; ++channel) {
      const int64_t from = channel * held.height * held.width + pixel;
      std::memcpy(to + channel * plane, source + from * element, columns * element);
    }
  }
}

}  // namespace doppio
