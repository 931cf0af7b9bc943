#include "format/snapshot_series.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <system_error>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "caffe.pb.h"
#include "format/atomic_file.h"
#include "format/seal.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kWeights = "caffemodel";
constexpr std::string_view kState = "solverstate";

std::string PathOf(const std::string& prefix, int iteration, std::string_view kind, bool hdf5) {
  return fmt::format("{}_iter_{}.{}{}", prefix, iteration, kind, hdf5 ? ".h5" : "");
}

// What the names of all its files start with.
fs::path StemOf(const std::string& prefix) { return prefix + "_iter_"; }

}  // namespace

SnapshotSeries::SnapshotSeries(std::string prefix, bool hdf5)
    : prefix_(std::move(prefix)), hdf5_(hdf5) {}

std::string SnapshotSeries::WeightsPath(int iteration) const {
  return PathOf(prefix_, iteration, kWeights, hdf5_);
}

std::string SnapshotSeries::StatePath(int iteration) const {
  return PathOf(prefix_, iteration, kState, hdf5_);
}

std::vector<std::string> SnapshotSeries::States() const {
  std::vector<std::string> states;
  for (const File& file : Files()) {
    if (file.is_state) states.push_back(file.path);
  }
  return states;
}

void SnapshotSeries::Write(caffe::NetParameter net, std::vector<LayerWeights> layers,
                           SolverState state) const {
  const std::string family = StemOf(prefix_).filename();
  const std::string state_path = StatePath(state.iteration);
  state.learned_net = WeightsPath(state.iteration);
  std::string content = EncodeWeights(state.learned_net, std::move(net), std::move(layers));
  state.weights_checksum = SealOf(content).value_or(Seal()).checksum;
  DraftFile weights_file(state.learned_net, std::exchange(content, {}), family);
  DraftFile state_file(state_path, EncodeSolverState(state_path, std::move(state)), family);
  weights_file.Publish();
  state_file.Publish();
}

void SnapshotSeries::RemoveDrafts() const {
  const fs::path stem = StemOf(prefix_);
  DraftFile::RemoveAll(FolderOf(stem), stem.filename().string());
}

void SnapshotSeries::KeepLast(int count, int iteration) const {
  int64_t oldest_kept = int64_t{iteration} + 1;
  for (const File& file : Files()) {
    if (file.iteration >= oldest_kept) continue;
    if (count == 0) {
      std::error_code failure;
      fs::remove(file.path, failure);
      LOG_IF(WARNING, failure) << "Cannot remove " << file.path << ": " << failure.message();
    } else if (file.is_state) {
      oldest_kept = file.iteration;
      --count;
    }
  }
}

std::vector<SnapshotSeries::File> SnapshotSeries::Files() const {
  const fs::path folder = FolderOf(StemOf(prefix_));
  const std::string stem = StemOf(prefix_).filename();
  std::vector<File> files;
  std::error_code failure;
  for (fs::directory_iterator entry(folder, failure), end; entry != end; entry.increment(failure)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with(stem)) continue;
    int iteration = -1;
    std::from_chars(name.data() + stem.size(), name.data() + name.size(), iteration);
    // Only a name that we would write counts, so "run_iter_07" and "run_iter_7.old" do not.
    for (const std::string_view kind : {kState, kWeights}) {
      std::string path = PathOf(prefix_, iteration, kind, name.ends_with(".h5"));
      if (iteration < 0 || fs::path(path).filename() != name) continue;
      files.push_back({iteration, kind == kState, std::move(path)});
    }
  }
  if (failure && failure != std::errc::no_such_file_or_directory) {
    throw Error(
        "",
        fmt::format("cannot list the snapshots in \"{}\": {}", folder.string(), failure.message()),
        "give snapshot_prefix a folder that you may read");
  }
  // Of two formats at one iteration, the one that we write is the later.
  std::ranges::sort(files, std::greater(), [this](const File& file) {
    return std::tuple(file.iteration, file.is_state, file.path.ends_with(".h5") == hdf5_);
  });
  return files;
}

}  // namespace doppio
