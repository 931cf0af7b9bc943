#include "layers/fillers.h"

#include <fmt/ranges.h>

#include <cmath>

#include "base/text.h"

namespace doppio {
namespace {

// Caffe takes the fans from the first two axes, whatever the layer means by them.
float Fan(const caffe::FillerParameter& filler, const Shape& shape) {
  const auto fan = [&](int axis) {
    const int64_t count = shape.Count() / (axis < shape.rank() ? shape[axis] : 1);
    return static_cast<float>(count);
  };
  if (filler.variance_norm() == caffe::FillerParameter::FAN_IN) return fan(0);
  if (filler.variance_norm() == caffe::FillerParameter::FAN_OUT) return fan(1);
  return (fan(0) + fan(1)) / 2;
}

// Gives notice of the fields that the filler's type ignores. An example is `std` without a type,
// which leaves the weights at the constant 0.
void NoticeUnreadFields(LayerBuilder& b, const std::string& field,
                        const caffe::FillerParameter& filler) {
  const std::string& type = filler.type();
  const auto notice = [&](const char* name, bool is_changed, bool is_read) {
    if (!is_changed || is_read) return;
    b.Notice(field + "." + name, fmt::format("a filler of type \"{}\" does not read it", type));
  };
  const caffe::FillerParameter& usual = caffe::FillerParameter::default_instance();
  notice("value", filler.value() != usual.value(), type == "constant");
  notice("min", filler.min() != usual.min(), type == "uniform");
  notice("max", filler.max() != usual.max(), type == "uniform");
  notice("mean", filler.mean() != usual.mean(), type == "gaussian");
  notice("std", filler.std() != usual.std(), type == "gaussian");
  notice("variance_norm", filler.variance_norm() != usual.variance_norm(),
         type == "xavier" || type == "msra");
}

}  // namespace

Filler MakeFiller(LayerBuilder& b, const std::string& field, const caffe::FillerParameter& filler,
                  const Shape& shape) {
  using Kind = Filler::Kind;
  const std::string& type = filler.type();
  const auto require = [&](bool holds, std::string_view cause, std::string_view fix) {
    if (!holds) throw b.ErrorAt(field, fmt::format("its {} filler {}", type, cause), fix);
  };
  require(filler.sparse() == -1 || type == "gaussian", "cannot be sparse",
          "remove `sparse`, or use a gaussian filler");

  NoticeUnreadFields(b, field, filler);
  if (type == "constant") return {Kind::kConstant, filler.value()};
  if (type == "uniform") {
    require(filler.min() <= filler.max(), "has min above max", "swap them");
    return {Kind::kUniform, filler.min(), filler.max() - filler.min()};
  }
  if (type == "gaussian") {
    require(filler.std() >= 0, "has a negative std", "make it positive");
    Filler gaussian{Kind::kGaussian, filler.mean(), filler.std()};
    if (filler.sparse() != -1) {
      require(filler.sparse() >= 0 && shape.rank() > 0 && filler.sparse() <= shape[0],
              "has `sparse` out of range", "set it between 0 and the number of outputs");
      gaussian.density = static_cast<float>(filler.sparse()) / static_cast<float>(shape[0]);
    }
    return gaussian;
  }
  if (type == "xavier") {
    const float bound = std::sqrt(3 / Fan(filler, shape));
    return {Kind::kUniform, -bound, 2 * bound};
  }
  if (type == "msra") return {Kind::kGaussian, 0, std::sqrt(2 / Fan(filler, shape))};
  if (type == "positive_unitball") return {Kind::kPositiveUnitball};
  if (type == "bilinear") {
    require(shape.rank() == 4 && shape[2] == shape[3],
            fmt::format("needs square kernels, but the blob is {}", shape.ToString()),
            "use another filler");
    return {Kind::kBilinear};
  }
  require(type != "gabor", "belongs to Intel Caffe, and is not supported",
          "use another filler, or load the filters with --weights");
  require(!type.ends_with("static"), "belongs to NVIDIA Caffe, and is not supported",
          "drop \"static\" from its type");
  const std::vector<std::string> types = {"constant", "uniform",           "gaussian", "xavier",
                                          "msra",     "positive_unitball", "bilinear"};
  throw b.ErrorAt(field, fmt::format("there is no filler type \"{}\"", type),
                  SuggestWord(type, types, fmt::format("use one of {}", fmt::join(types, ", "))));
}

ValueId FilledBlob(LayerBuilder& b, const std::string& field, const caffe::FillerParameter& filler,
                   const Shape& shape) {
  return b.Learnable(shape, MakeFiller(b, field, filler, shape));
}

}  // namespace doppio
