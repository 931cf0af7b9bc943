#include "train/class_names.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <filesystem>

#include "base/error.h"
#include "data/batch_feed.h"
#include "data/image_list.h"

namespace doppio {
namespace {

std::string FileBesideAStore(const caffe::NetParameter& net) {
  for (const caffe::LayerParameter& layer : net.layer()) {
    if (layer.type() != "Data") continue;
    std::string path = ClassesPath(SourceForRank(layer.data_param().source(), 0, 1));
    if (std::error_code ignored; std::filesystem::exists(path, ignored)) return path;
  }
  return "";
}

}  // namespace

std::vector<std::string> ClassNames(const caffe::NetParameter& net, const std::string& given,
                                    int64_t classes) {
  const std::string path = given.empty() ? FileBesideAStore(net) : given;
  std::vector<std::string> names;
  if (!path.empty()) names = ReadClassNames(path, given.empty() ? "" : "--classes");
  const std::string mismatch =
      fmt::format("it names {} classes, but the net scores {}", names.size(), classes);
  if (std::ssize(names) > classes && !given.empty()) {
    throw Error(path, mismatch, "give the file of the classes that the net was trained on");
  }
  LOG_IF(WARNING, !path.empty() && std::ssize(names) != classes) << path << ": " << mismatch;
  if (std::ssize(names) > classes) names.clear();
  while (std::ssize(names) < classes) names.push_back(std::to_string(names.size()));
  return names;
}

}  // namespace doppio
