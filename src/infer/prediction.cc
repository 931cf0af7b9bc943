#include <fmt/format.h>
#include <fmt/ranges.h>
#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <exception>
#include <numeric>

#include "base/json.h"
#include "base/logging.h"
#include "base/problems.h"
#include "base/utf8.h"
#include "device/formulas.h"
#include "infer/class_names.h"
#include "infer/deployment.h"
#include "infer/image_input.h"
#include "infer/image_operands.h"
#include "runtime/stepper.h"

namespace doppio {
namespace {

constexpr int64_t kImagesAtOnce = 16;

// Loads the images into `batch`. Returns the exception for each image, or null if it loaded.
std::vector<std::exception_ptr> LoadImages(const Preprocessing& steps,
                                           std::span<const std::string> paths,
                                           std::span<float> batch) {
  std::vector<std::exception_ptr> failures(paths.size());
  const int64_t floats = steps.cropped.Count();
#pragma omp parallel for schedule(dynamic)
  for (size_t i = 0; i < paths.size(); ++i) {
    try {
      steps.Load(paths[i], batch.subspan(i * floats, floats));
    } catch (...) {
      failures[i] = std::current_exception();
    }
  }
  return failures;
}

std::string AnswerFor(const std::string& path, std::span<const float> scores,
                      const std::vector<std::string>& names, const PredictRequest& request) {
  if (!std::ranges::all_of(scores, [](float score) { return std::isfinite(score); })) {
    throw Error(path, "the net's scores for it are not finite", "check that the weights are sound");
  }
  std::vector<int64_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order,
                    [&](int64_t a, int64_t b) { return Outranks(scores[a], a, scores[b], b); });
  order.resize(std::min<size_t>(order.size(), request.top));
  if (!request.json) {
    std::string text = ValidText(path) + "\n";
    for (const int64_t label : order) {
      text += fmt::format("  {:.4f}  {}\n", scores[label], ValidText(names[label]));
    }
    return text;
  }
  std::vector<Json> classes;
  classes.reserve(order.size());
  for (const int64_t label : order) {
    classes.push_back(
        Json::Object({{"label", label}, {"name", names[label]}, {"score", scores[label]}}));
  }
  return "  " + Json::Object({{"image", path}, {"classes", Json::Array(classes)}}).ToLine();
}

}  // namespace

void Predict(Job& job, const PredictRequest& request) {
  Problems problems;
  const std::vector<std::string> images = ExpandImageFolders(request.images, problems);
  if (images.empty()) problems.ThrowIfAny();
  Deployment model(job, request.net);
  const ImageInput input = ImageInput::Of(model, request);
  const Preprocessing& steps = input.steps;
  const int64_t classes = model.Classes();
  if (classes == 0) {
    throw Error(model.file.origin.Where(),
                fmt::format("output \"{}\" is {}, which is not a score for each class",
                            model.deploy.outputs.back(), model.main_output.ToString()),
                "name another blob with --outputs, or use extract_features");
  }
  const std::vector<std::string> names =
      ClassNames(job, model.file.net, request.net.classes, classes);
  LOG(INFO) << "Images: "
            << steps.Describe(Preprocessing::Stage::kFile, Preprocessing::Stage::kInput);

  const int64_t size =
      input.batch_size > 0 ? input.batch_size : std::min(std::ssize(images), kImagesAtOnce);
  const Shape shape = Shape{size}.Append(steps.cropped);
  const std::string& output = model.deploy.outputs.back();
  CallerFeed& inputs = model.net.feed().caller();
  std::vector<float> batch(shape.Count());
  inputs.SetBlob(steps.blob, Tensor::Of(shape, batch));
  Stepper stepper(job, model.net, {.pass = {.keep = {output}}});
  stepper.executor().CheckNextPass();

  const char* separator = request.json ? "\n" : "";
  if (request.json) PrintAnswer("[");
  for (std::span rest(images); !rest.empty();) {
    const auto paths = rest.first(std::min<size_t>(rest.size(), size));
    rest = rest.subspan(paths.size());
    const std::vector<std::exception_ptr> failures = LoadImages(steps, paths, batch);
    inputs.SetBlob(steps.blob, Tensor::Of(shape, batch));
    StoredBlob scores;
    stepper.Forward(/*shards=*/1, [&](const StepState& /*state*/, const Executor& executor) {
      scores = executor.Read(output);
    });
    if (scores.shape[0] != size) {
      throw Error(request.net.model.model,
                  fmt::format("output \"{}\" has no row for each image", output),
                  "name another blob with --outputs");
    }
    std::string answers;
    for (size_t i = 0; i < paths.size(); ++i) {
      problems.Try([&] {
        if (failures[i]) std::rethrow_exception(failures[i]);
        answers +=
            separator + AnswerFor(paths[i], std::span(scores.data).subspan(i * classes, classes),
                                  names, request);
        if (request.json) separator = ",\n";
      });
    }
    PrintAnswer(answers);
  }
  if (request.json) PrintAnswer("\n]\n");
  problems.ThrowIfAny();
}

}  // namespace doppio
