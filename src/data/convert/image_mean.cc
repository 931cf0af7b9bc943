#include "data/convert/image_mean.h"

#include <numeric>

#include "base/progress_bar.h"

namespace doppio {

StoredBlob MeanImage(RecordReader& records) {
  // Doubles, since a float sum stops being exact at about 66,000 bright images.
  std::vector<double> sums(records.shape().Count());
  ProgressBar bar({"Averaging", records.size()});
  for (int64_t index = 0; index < records.size(); ++index, bar.Advance()) {
    const Record record = records.At(index);
    for (size_t i = 0; i < record.pixels.size(); ++i) sums[i] += record.pixels[i];
    for (size_t i = 0; i < record.floats.size(); ++i) sums[i] += record.floats[i];
  }
  // Caffe's readers of mean files expect the legacy fields.
  StoredBlob mean{.shape = Shape{1}.Append(records.shape()), .legacy_shape = true};
  mean.data.reserve(sums.size());
  const auto count = static_cast<double>(records.size());
  for (const double sum : sums) mean.data.push_back(static_cast<float>(sum / count));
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
