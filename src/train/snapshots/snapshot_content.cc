#include "train/snapshots/snapshot_content.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace doppio {
namespace {

BlobSource::Reader PartOf(const SpaceReader& read, Space space, int64_t start) {
  return [=](int64_t begin, int64_t count) { return read(space, {start + begin, count}); };
}

// Wraps `read` to throw Error at a weight that is not finite. A step checks its gradients, but
// finite ones can still make a weight overflow.
BlobSource::Reader RequiringFinite(BlobSource::Reader read, std::string layer, int iteration) {
  return [read = std::move(read), layer = std::move(layer), iteration](int64_t begin,
                                                                       int64_t count) {
    std::vector<float> values = read(begin, count);
    if (std::ranges::all_of(values, [](float x) { return std::isfinite(x); })) return values;
    throw Error("",
                fmt::format("layer \"{}\" has weights that are not finite at iteration {}, so no "
                            "snapshot is written",
                            layer, iteration),
                "lower base_lr, and resume from an earlier snapshot");
  };
}

}  // namespace

SpaceReader ReaderOf(Device& device) {
  return [&device](Space space, Range range) { return device.Read(space, range); };
}

WeightsToWrite WeightsOf(const Job& job, const Net& net, const SpaceReader& read,
                         const WeightsForm& form) {
  WeightsToWrite weights{.net = net.definition().net, .class_names = job.class_names};
  for (int number = 0; const std::vector<ParameterTable::Use>& uses : net.layer_blobs()) {
    WeightsToWrite::Layer layer{.name = weights.net.layer(number++).name()};
    for (const auto& [index, shape] : uses) {
      const Parameter& parameter = job.parameters[index];
      const bool is_owner =
          parameter.layer == layer.name && parameter.position == std::ssize(layer.blobs);
      std::optional<BlobSource>& blob = layer.blobs.emplace_back();
      if (form.hdf5 && !is_owner) continue;
      blob = {shape, PartOf(read, Space::kParameters, parameter.range.begin)};
      if (form.with_diff) blob->diff = PartOf(read, Space::kGradients, parameter.range.begin);
    }
    weights.layers.push_back(std::move(layer));
  }
  return weights;
}

WeightsToWrite SnapshotContent::Weights(const SpaceReader& read, const WeightsForm& form,
                                        int iteration) const {
  const SpaceReader read_average = [read, offset = AverageOffset(job_, solver_)](Space space,
                                                                                 Range range) {
    return space == Space::kParameters ? read(Space::kHistory, {offset + range.begin, range.count})
                                       : read(space, range);
  };
  WeightsToWrite weights =
      WeightsOf(job_, net_, HasAverageAt(iteration) ? read_average : read, form);
  for (auto& [name, blobs] : weights.layers) {
    for (std::optional<BlobSource>& blob : blobs) {
      if (blob) blob->data = RequiringFinite(std::move(blob->data), name, iteration);
    }
  }
  return weights;
}

std::vector<BlobSource> SnapshotContent::History(const SpaceReader& read) const {
  std::vector<BlobSource> history;
  for (int depth = 0; depth < solver_.rule_depth(); ++depth) {
    for (int index = 0; index < solver_.parameters; ++index) {
      const Parameter& parameter = job_.parameters[index];
      const int64_t start = depth * job_.parameters.floats() + parameter.range.begin;
      history.push_back({parameter.shape, PartOf(read, Space::kHistory, start)});
    }
  }
  return history;
}

std::vector<BlobSource> SnapshotContent::TrainingWeights(const SpaceReader& read,
                                                         int iteration) const {
  std::vector<BlobSource> blobs;
  if (!HasAverageAt(iteration)) return blobs;
  // A job that is killed during a test has the average in the parameters' place.
  const SpaceReader read_aside = [average = average_](Space /*space*/, Range range) {
    const auto begin = average->training_weights().begin() + range.begin;
    return std::vector(begin, begin + range.count);
  };
  const bool is_aside = average_ != nullptr && !average_->training_weights().empty();
  for (int index = 0; index < solver_.parameters; ++index) {
    const Parameter& parameter = job_.parameters[index];
    blobs.push_back({parameter.shape, PartOf(is_aside ? read_aside : read, Space::kParameters,
                                             parameter.range.begin)});
  }
  return blobs;
}

}  // namespace doppio
