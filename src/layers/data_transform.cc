#include "layers/data_transform.h"

#include <algorithm>

#include "graph/ops/sources.h"

namespace doppio {
namespace {

constexpr const char* kMeanFile = "transform_param.mean_file";
constexpr const char* kRandomResize = "transform_param.random_resize_param";
constexpr const char* kAspectRatio = "transform_param.random_aspect_ratio_param";

// These limits are far above real use, and bound the memory and the time that one image can take.
constexpr uint32_t kMaxSide = 16384;
constexpr uint32_t kMaxAttempts = 100'000;

void ExpectCrop(const caffe::TransformationParameter& p, const LayerBuilder& b, const char* field) {
  if (p.crop_size() > 0 && p.crop_size() <= kMaxSide) return;
  throw b.ErrorAt(field, fmt::format("{} needs a crop_size from 1 to {}", field, kMaxSide),
                  "set it in transform_param, e.g. crop_size: 224");
}

void CheckRandomResize(const caffe::TransformationParameter& p, const LayerBuilder& b) {
  ExpectCrop(p, b, kRandomResize);
  const uint32_t least = p.random_resize_param().min_size();
  const uint32_t most = p.random_resize_param().max_size();
  if ((most > 0 && least > most) || std::max(least, most) > kMaxSide) {
    throw b.ErrorAt(kRandomResize, fmt::format("min_size is {} and max_size is {}", least, most),
                    fmt::format("keep min_size <= max_size <= {}", kMaxSide));
  }
  if (const uint32_t side = least > 0 ? least : most;
      side > 0 && side + 2 * p.pad() < p.crop_size()) {
    throw b.ErrorAt(kRandomResize,
                    fmt::format("it resizes images to a shorter side of {}, but crop_size is {}",
                                side, p.crop_size()),
                    "make min_size and max_size at least crop_size");
  }
  if (p.has_mean_file() && (least != most || least == 0)) {
    throw b.ErrorAt(kMeanFile, "a mean file has one size, but random_resize_param draws many",
                    "use mean_value");
  }
}

void CheckAspectRatio(const caffe::TransformationParameter& p, const LayerBuilder& b) {
  ExpectCrop(p, b, kAspectRatio);
  const caffe::RandomAspectRatioParameter& q = p.random_aspect_ratio_param();
  const bool areas_fit =
      q.min_area_ratio() > 0 && q.min_area_ratio() <= q.max_area_ratio() && q.max_area_ratio() <= 1;
  if (!areas_fit) {
    throw b.ErrorAt(kAspectRatio,
                    fmt::format("min_area_ratio is {} and max_area_ratio is {}", q.min_area_ratio(),
                                q.max_area_ratio()),
                    "keep 0 < min_area_ratio <= max_area_ratio <= 1");
  }
  const bool change_fits = q.aspect_ratio_change() > 0 && q.aspect_ratio_change() <= 1;
  if (!change_fits) {
    throw b.ErrorAt(kAspectRatio, fmt::format("aspect_ratio_change is {}", q.aspect_ratio_change()),
                    "set it above 0 and at most 1, e.g. to 0.75");
  }
  if (q.max_attempt() > kMaxAttempts) {
    throw b.ErrorAt(kAspectRatio, fmt::format("max_attempt is {}", q.max_attempt()),
                    fmt::format("set it to {} at most", kMaxAttempts));
  }
}

// Repeats the mean's edge over the border that `pad` adds to the images.
std::vector<float> Extended(const StoredBlob& mean, int64_t pad) {
  const int64_t height = mean.shape[1];
  const int64_t width = mean.shape[2];
  std::vector<float> values;
  for (int64_t channel = 0; channel < mean.shape[0]; ++channel) {
    for (int64_t row = -pad; row < height + pad; ++row) {
      const int64_t start = (channel * height + std::clamp<int64_t>(row, 0, height - 1)) * width;
      for (int64_t column = -pad; column < width + pad; ++column) {
        values.push_back(mean.data[start + std::clamp<int64_t>(column, 0, width - 1)]);
      }
    }
  }
  return values;
}

ValueId MeanOf(const caffe::TransformationParameter& p, LayerBuilder& b, const Shape& record) {
  if (!p.has_mean_file()) return b.Constant({record[0]}, MeanValues(p, b, record));
  const StoredBlob mean = ReadMeanFile(p, b);
  const int64_t pad = p.pad();
  const Shape unpadded{record[0], record[1] - 2 * pad, record[2] - 2 * pad};
  if (mean.shape != unpadded) {
    throw b.ErrorAt(kMeanFile,
                    fmt::format("mean file \"{}\" is {} but the records are {}", p.mean_file(),
                                mean.shape.ToString(), unpadded.ToString()),
                    "run compute_image_mean on this data, use mean_value, or bring the images to "
                    "the mean's size (--resize_height and --resize_width of convert_imageset; "
                    "new_height and new_width in ImageData)");
  }
  return b.Constant(record, Extended(mean, pad));
}

}  // namespace

void CheckTransform(const caffe::TransformationParameter& p, LayerBuilder& b) {
  if (p.has_mean_file() && p.mean_value_size() > 0) {
    throw b.ErrorAt(kMeanFile, "it has both mean_file and mean_value", "keep one of them");
  }
  if (p.force_color() && p.force_gray()) {
    throw b.ErrorAt("transform_param.force_gray", "it has both force_color and force_gray",
                    "keep one of them");
  }
  if (p.pad() > kMaxSide) {
    throw b.ErrorAt("transform_param.pad", fmt::format("pad is {}", p.pad()),
                    fmt::format("set it to {} at most", kMaxSide));
  }
  if (p.has_random_resize_param()) {
    CheckRandomResize(p, b);
    if (p.has_random_aspect_ratio_param()) {
      b.Notice(kAspectRatio, "as in Intel Caffe, random_resize_param takes its place");
    }
  } else if (p.has_random_aspect_ratio_param()) {
    CheckAspectRatio(p, b);
  }
}

StoredBlob ReadMeanFile(const caffe::TransformationParameter& p, const LayerBuilder& b) {
  StoredBlob mean;
  try {
    mean = ReadBlobFile(p.mean_file());
  } catch (const Error& error) {
    throw b.OriginAt(kMeanFile).Fault(error);
  }
  if (mean.shape.rank() == 4 && mean.shape[0] == 1) mean.shape = mean.shape.Axes(1, 4);
  if (mean.shape.rank() != 3) {
    throw b.ErrorAt(kMeanFile,
                    fmt::format("mean file \"{}\" is {}, which is not one image", p.mean_file(),
                                mean.shape.ToString()),
                    "make it with compute_image_mean, or use mean_value");
  }
  return mean;
}

std::vector<float> MeanValues(const caffe::TransformationParameter& p, const LayerBuilder& b,
                              const Shape& record) {
  std::vector<float> values(p.mean_value().begin(), p.mean_value().end());
  if (values.size() <= 1) values.assign(record[0], values.empty() ? 0.0F : float{values[0]});
  if (std::ssize(values) != record[0]) {
    throw b.ErrorAt("transform_param.mean_value",
                    fmt::format("it has {} mean_value(s) but the records are {}", values.size(),
                                record.ToString()),
                    "give one, or one for each channel");
  }
  return values;
}

ValueId EmitTransform(const caffe::TransformationParameter& p, LayerBuilder& b, ValueId images) {
  const Shape batch = b.shape(images);
  const Shape record = batch.Axes(1, 4);
  const int64_t crop = p.crop_size();
  if (crop > record[1] || crop > record[2]) {
    throw b.ErrorAt("transform_param.crop_size",
                    fmt::format("crop_size is {} but the records are {}", crop, record.ToString()),
                    "make it no larger than their height and width");
  }
  return b.Emit(ops::Transform{p.scale(), b.training(), p.mirror(), b.unique_name()},
                {images, MeanOf(p, b, record)},
                crop == 0 ? batch : batch.With(2, crop).With(3, crop));
}

void NoticeForcedColor(const caffe::TransformationParameter& p, LayerBuilder& b,
                       std::string_view why) {
  if (p.force_color()) b.Notice("transform_param.force_color", why);
  if (p.force_gray()) b.Notice("transform_param.force_gray", why);
}

}  // namespace doppio
