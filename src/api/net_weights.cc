// The methods of Net that read and write its weights.

#include <fmt/core.h>

#include <algorithm>

#include "api/net_impl.h"
#include "format/io/file_kind.h"
#include "format/io/hdf5_table.h"
#include "format/io/hdf5_writer.h"
#include "format/io/output_guard.h"
#include "format/io/seal.h"
#include "runtime/parameter_values.h"
#include "train/snapshots/snapshot_content.h"

namespace doppio::api {
namespace {

// Whether the file holds weights, whoever trained them: saving over the weights that were loaded is
// an ordinary way to edit them.
bool HoldsWeights(const std::string& path) {
  const std::string head = FileHead(path, 4096);
  if (IsHdf5(head)) return std::ranges::count(Hdf5Table::TopLevelNames(path), "data/") > 0;
  return GuessKind(head) == FileKind::kWeights && (SealOf(head) || !ReadWeights(path).empty());
}

}  // namespace

std::vector<Blob> Net::Parameters(const std::string& layer) const {
  return Public([&] {
    const Job& job = impl_->job().job();
    std::vector<Blob> blobs;
    for (const auto& [parameter, shape] : impl_->BlobsOf(layer)) {
      blobs.push_back(
          {shape.dims(), ExportBlob(job, Space::kParameters, job.parameters[parameter]).data});
    }
    return blobs;
  });
}

void Net::SetParameter(const std::string& layer, int index, std::span<const float> values) {
  Public([&] {
    const std::vector<ParameterTable::Use>& blobs = impl_->BlobsOf(layer);
    if (index < 0 || index >= std::ssize(blobs)) {
      throw doppio::Error(
          "", fmt::format("layer \"{}\" has no blob {}: it has {}", layer, index, blobs.size()),
          "count from 0");
    }
    const auto& [parameter, shape] = blobs[index];
    if (shape.Count() != std::ssize(values)) {
      throw doppio::Error("",
                          fmt::format("blob {} of layer \"{}\" is {}, but it is given {} values",
                                      index, layer, shape.ToString(), values.size()),
                          "give one for each element");
    }
    Job& job = impl_->job().job();
    impl_->job().BeforeEdit();
    job.device.Write(Space::kParameters, job.parameters[parameter].range.begin, values);
  });
}

void Net::LoadWeights(const std::string& path) {
  Public([&] {
    impl_->job().BeforeEdit();
    LoadWeightsHere(impl_->job().job(), path);
  });
}

void Net::Save(const std::string& path) const {
  Public([&] {
    const OutputFile output(path, {".caffemodel", HoldsWeights}, "");
    const Job& job = impl_->job().job();
    WeightsToWrite weights =
        WeightsOf(job, impl_->net(), ReaderOf(job.device), {.hdf5 = HasHdf5Suffix(path)});
    SaveWeights({impl_->layers(), std::move(weights.layers), job.class_names}, output.path());
  });
}

}  // namespace doppio::api
