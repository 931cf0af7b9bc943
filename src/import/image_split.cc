#include "import/image_split.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <algorithm>
#include <filesystem>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "base/utf8.h"
#include "data/convert/image_folders.h"
#include "data/sources/sampler.h"

namespace doppio {
namespace {

constexpr int64_t kOneHeldOutIn = 5;
constexpr int64_t kMostHeldOutOfClass = 500;

ImageSet ListSet(const std::filesystem::path& root, const std::vector<std::string>& classes) {
  return {root / "", ListClassFolders(root, classes), classes};
}

ImageSet HoldOut(ImageSet& train) {
  std::vector<std::vector<ListedImage>> by_class(train.classes.size());
  for (ListedImage& image : std::exchange(train.images, {})) by_class[image.label].push_back(image);
  ImageSet held{train.root, {}, train.classes};
  for (const std::vector<ListedImage>& images : by_class) {
    const int64_t count = std::ssize(images);
    if (count == 0) continue;
    const int64_t share =
        count == 1 ? 0 : std::clamp<int64_t>(count / kOneHeldOutIn, 1, kMostHeldOutOfClass);
    const Sampler order(count, RandomStream(0));
    for (int64_t i = 0; i < count; ++i)
      (i < share ? held : train).images.push_back(images[order.RecordAt(i)]);
  }
  if (held.images.empty()) {
    throw Error(train.root, "no class has a second image, so none can be held out for validation",
                "add images, or put some in a folder val/ beside a folder train/");
  }
  LOG(INFO) << "There is no folder val/, so " << Counted(std::ssize(held.images), "image")
            << " will be held out for validation.";
  return held;
}

}  // namespace

ImageSplit ImageSplit::Of(const std::string& folder) {
  const std::vector<std::string> names = FindClasses(folder);
  const auto has = [&](const char* name) { return std::ranges::count(names, name) > 0; };
  std::string validation;
  for (const char* name : {"validation", "valid", "val"}) {
    if (has(name)) validation = name;
  }
  // Beside folders such as bus/ and car/, train/ is a class.
  const bool is_divided =
      has("train") && (!validation.empty() || names.size() == (has("test") ? 2U : 1U));
  const std::filesystem::path top = folder;
  const std::filesystem::path root = is_divided ? top / "train" : top;
  ImageSplit split{ListSet(root, FindClasses(root))};
  if (split.train.classes.size() < 2) {
    throw Error(root.string(),
                fmt::format("it has only the class \"{}\"", Printable(split.train.classes[0])),
                "give the folder that holds one folder of images for each class");
  }
  split.validation = is_divided && !validation.empty()
                         ? ListSet(top / validation, split.train.classes)
                         : HoldOut(split.train);
  return split;
}

int64_t ImageSplit::TypicalSide() const {
  constexpr size_t kSamples = 9;
  std::vector<int64_t> sides;
  for (size_t i = 0; i < kSamples; ++i) {
    const std::string path = train.root + train.images[i * train.images.size() / kSamples].name;
    try {
      const Image image = ReadImage(path, ColorMode::kAsStored);
      sides.push_back(std::min(image.height, image.width));
    } catch (const Error& error) {
      VLOG(1) << error.what();  // The conversion will warn of it.
    }
  }
  std::ranges::sort(sides);
  return sides.empty() ? 0 : sides[sides.size() / 2];
}

}  // namespace doppio
