#include "data/image_mean.h"

#include <numeric>

namespace doppio {

StoredBlob MeanImage(RecordReader& records) {
  // Integers, since a float sum stops being exact at about 66,000 bright images.
  std::vector<int64_t> sums(records.shape().Count());
  for (int64_t index = 0; index < records.size(); ++index) {
    const std::span<const uint8_t> pixels = records.At(index).pixels;
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += pixels[i];
  }
  // Caffe's readers of mean files expect the legacy fields.
  StoredBlob mean{.shape = Shape{1}.Append(records.shape()), .legacy_shape = true};
  mean.data.reserve(sums.size());
  const auto count = static_cast<double>(records.size());
  for (const int64_t sum : sums) {
    mean.data.push_back(static_cast<float>(static_cast<double>(sum) / count));
  }
  return mean;
}

std::vector<double> ChannelMeans(const StoredBlob& mean_image) {
  const int64_t plane = mean_image.shape.CountFrom(2);
  std::vector<double> means;
  for (auto begin = mean_image.data.begin(); begin != mean_image.data.end(); begin += plane) {
    means.push_back(std::accumulate(begin, begin + plane, 0.0) / static_cast<double>(plane));
  }
  return means;
}

}  // namespace doppio
