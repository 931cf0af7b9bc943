#include "import/recipe.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <vector>

#include "format/prototxt/compact_text.h"

namespace doppio {
namespace {

bool IsSmallSet(int64_t images) { return images < 5000; }

// Small sets get small batches, or they would have too few steps.
int BatchSizeFor(int64_t images) { return images < 200 ? 8 : IsSmallSet(images) ? 16 : 32; }

// A step matters most where BatchNorm is folded into the filters, and least where each batch is
// normalised anew.
const char* RateFor(const Trunk& trunk, int64_t images) {
  const auto& layers = trunk.deploy.definition.net.layer();
  if (std::ranges::count(layers, "BatchNorm", &caffe::LayerParameter::type) == 0) return "0.00005";
  return IsSmallSet(images) ? "0.0002" : "0.0005";
}

// The number of images seen grows with the root of the set's size.
int EpochsFor(int64_t images) {
  return std::clamp(static_cast<int>(250 / std::sqrt(static_cast<double>(images))), 5, 30);
}

// Returns the fields of transform_param that prepare pixels as the trunk expects.
std::string ArithmeticOf(const Preprocessing& image) {
  const int64_t channels = image.cropped[0];
  const int64_t area = std::ssize(image.mean) / channels;  // A mean image gives its average.
  std::vector<float> mean;
  for (auto plane = image.mean.begin(); plane != image.mean.end(); plane += area) {
    mean.push_back(
        static_cast<float>(std::reduce(plane, plane + area, 0.0) / static_cast<double>(area)));
  }
  std::string text = channels == 1 ? ""
                     : image.rgb   ? "channel_order: RGB  "
                                   : "channel_order: BGR  ";
  text += fmt::format("mean_value: [{}]", fmt::join(mean, ", "));
  if (image.scale != 1) text += fmt::format("  scale: {}", image.scale);
  if (!image.deviation.empty())
    text += fmt::format("  std_value: [{}]", fmt::join(image.deviation, ", "));
  return text;
}

// On a small set, the statistics of small batches disturb the trained features more than the set
// can mend, so BatchNorm keeps those that it has.
std::string TrunkText(const Trunk& trunk, bool keeps_statistics) {
  std::string text;
  std::set<std::string> unread;
  for (caffe::LayerParameter layer : trunk.deploy.definition.net.layer()) {
    if (layer.type() == "Input") continue;
    if (layer.type() == "BatchNorm" && keeps_statistics) {
      layer.mutable_batch_norm_param()->clear_moving_average_fraction();
      layer.mutable_batch_norm_param()->set_use_global_stats(true);
    }
    text += CompactText(layer);
    for (const std::string& bottom : layer.bottom()) unread.erase(bottom);
    unread.insert(layer.top().begin(), layer.top().end());
  }
  unread.erase(trunk.features);
  if (unread.empty()) return text;
  caffe::LayerParameter silence;
  silence.set_name(trunk.deploy.FreeName("unused"));
  silence.set_type("Silence");
  for (const std::string& top : unread) silence.add_bottom(top);
  return text + CompactText(silence);
}

constexpr const char* kDataText = R"(# Written by caffe init, and yours to edit.
# The starting weights are those of {credit}.
name: {name}

# Training sees a random part of each image. Remove mirror if left and right matter.
layer {{
  name: {source} type: "Data" top: {data} top: {label}
  include {{ phase: TRAIN }}
  data_param {{ source: {train} batch_size: {batch} shuffle: true }}
  transform_param {{
    random_aspect_ratio_param {{ min_area_ratio: 0.4 max_area_ratio: 1 aspect_ratio_change: 0.85 }}
    crop_size: {side}  mirror: true
    {arithmetic}
  }}
}}
layer {{
  name: {source} type: "Data" top: {data} top: {label}
  include {{ phase: TEST }}
  data_param {{ source: {validation} batch_size: {batch} }}
  transform_param {{
    shorter_side: {shorter}  crop_size: {side}
    {arithmetic}
  }}
}}

# The trained layers. To freeze one, give each of its blobs param {{ lr_mult: 0 }}.
)";

constexpr const char* kPoolingText = R"(layer {{
  name: {0} type: "Pooling" bottom: {1} top: {0}
  pooling_param {{ pool: AVE global_pooling: true }}
}}
)";

constexpr const char* kHeadText = R"(
# The new classifier starts from random values, so it learns faster than the rest.
# start.caffemodel holds those values. To change its size or its filler, rename the layer too.
layer {{
  name: {head} type: "InnerProduct" bottom: {features} top: {head}
  param {{ lr_mult: 10 }} param {{ lr_mult: 10 decay_mult: 0 }}
  inner_product_param {{ num_output: {classes} weight_filler {{ type: "gaussian" std: 0.01 }} }}
}}
layer {{
  name: {loss} type: "SoftmaxWithLoss" bottom: {head} bottom: {label} top: {loss}
  loss_param {{ label_smoothing: 0.1 }}
}}
layer {{
  name: {accuracy} type: "Accuracy" bottom: {head} bottom: {label} top: {accuracy}
  include {{ phase: TEST }}
}}
)";

constexpr const char* kSolverText =
    R"(# Written by caffe init for {images} training images, and yours to edit.
net: {net}
weights: {start}

type: "AdamW"
base_lr: {rate}
weight_decay: 0.05
lr_policy: "cosine"
warmup_epochs: 1
max_epochs: {epochs}

test_interval_epochs: 1
test_initialization: false
display: {display}

# The weights of the best test are saved as model_best.caffemodel.{why}
best_output: {best}
snapshot_prefix: {prefix}

solver_mode: CPU
)";

std::string NewName(const Trunk& trunk, const char* wish) {
  return QuotedText(trunk.deploy.FreeName(wish));
}

}  // namespace

std::string Recipe::NetText(const Trunk& trunk) const {
  using fmt::arg;
  const std::string label = NewName(trunk, "label");
  std::string text = fmt::format(
      fmt::runtime(kDataText), arg("credit", trunk.credit),
      arg("name", QuotedText(files.folder.filename())), arg("source", NewName(trunk, "images")),
      arg("data", QuotedText(trunk.image.blob)), arg("label", label),
      arg("train", QuotedText(files.train_store())),
      arg("validation", QuotedText(files.validation_store())),
      arg("batch", BatchSizeFor(train_images)), arg("side", side), arg("shorter", ShorterSide()),
      arg("arithmetic", ArithmeticOf(trunk.image)));
  text += TrunkText(trunk, IsSmallSet(train_images));
  std::string features = QuotedText(trunk.features);
  const Shape shape = *trunk.FeaturesFor(side);
  if (trunk.needs_pooling && shape.rank() == 4 && shape.CountFrom(2) > 1) {
    text += fmt::format(fmt::runtime(kPoolingText), NewName(trunk, "features"), features);
    features = NewName(trunk, "features");
  }
  return text + fmt::format(fmt::runtime(kHeadText), arg("head", NewName(trunk, "scores")),
                            arg("features", features), arg("classes", classes), arg("label", label),
                            arg("loss", NewName(trunk, "loss")),
                            arg("accuracy", NewName(trunk, "accuracy")));
}

std::string Recipe::SolverText(const Trunk& trunk) const {
  using fmt::arg;
  constexpr int64_t kEnoughForAccuracy = 1000;
  const bool by_loss = validation_images < kEnoughForAccuracy;
  return fmt::format(
      fmt::runtime(kSolverText), arg("images", train_images), arg("net", QuotedText(files.net())),
      arg("start", QuotedText(files.start())), arg("rate", RateFor(trunk, train_images)),
      arg("epochs", EpochsFor(train_images)),
      arg("display", std::clamp<int64_t>(train_images / BatchSizeFor(train_images) / 4, 5, 100)),
      arg("why",
          by_loss ? "\n# On so few validation images, the loss tells more than the accuracy." : ""),
      arg("best", NewName(trunk, by_loss ? "loss" : "accuracy")),
      arg("prefix", QuotedText(files.snapshot_prefix())));
}

}  // namespace doppio
