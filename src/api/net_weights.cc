// The methods of Net that read and write its weights.

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "api/net_impl.h"
#include "format/io/file_kind.h"
#include "format/io/hdf5_table.h"
#include "format/io/hdf5_writer.h"
#include "format/io/output_guard.h"
#include "format/io/seal.h"
#include "runtime/parameter_values.h"
#include "runtime/weight_edits.h"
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

const ParameterTable::Use& Net::Impl::BlobOf(const std::string& layer, int index) const {
  const std::vector<ParameterTable::Use>& blobs = BlobsOf(layer);
  if (index >= 0 && index < std::ssize(blobs)) return blobs[index];
  throw doppio::Error(
      "", fmt::format("layer \"{}\" has no blob {}: it has {}", layer, index, blobs.size()),
      "count from 0");
}

int Net::Impl::BlobToWrite(const std::string& layer, int index, size_t count) const {
  const auto& [parameter, shape] = BlobOf(layer, index);
  if (std::cmp_equal(shape.Count(), count)) return parameter;
  throw doppio::Error("",
                      fmt::format("blob {} of layer \"{}\" is {}, but it is given {} values", index,
                                  layer, shape.ToString(), count),
                      "give one for each element");
}

void Net::Impl::Save(const std::string& path, bool as_hdf5) {
  const OutputFile output(path, {".caffemodel", HoldsWeights}, "");
  const Job& job = job_.job();
  WeightsToWrite weights = WeightsOf(job, net_, ReaderOf(job.device), {.hdf5 = as_hdf5});
  SaveWeights({layers(), std::move(weights.layers), job.class_names, as_hdf5}, output.path());
}

std::vector<Blob> Net::Parameters(const std::string& layer) const {
  std::vector<Blob> blobs(Public([&] { return impl_->BlobsOf(layer).size(); }));
  for (int index = 0; index < std::ssize(blobs); ++index) blobs[index] = Parameter(layer, index);
  return blobs;
}

Blob Net::Parameter(const std::string& layer, int index) const {
  return Public([&] {
    const Job& job = impl_->job().job();
    const auto& [parameter, shape] = impl_->BlobOf(layer, index);
    return Blob{shape.dims(), ExportBlob(job, Space::kParameters, job.parameters[parameter]).data};
  });
}

int64_t Net::weights_version() const { return impl_->job().job().weights_version; }

void Net::SetParameter(const std::string& layer, int index, std::span<const float> values) {
  Public([&] {
    EditParameter(impl_->job().job(), impl_->BlobToWrite(layer, index, values.size()), values);
  });
}

void Net::LoadWeights(const std::string& path) {
  Public([&] { LoadWeightsHere(impl_->job().job(), path); });
}

void Net::Save(const std::string& path) const {
  Public([&] { impl_->Save(path, HasHdf5Suffix(path)); });
}

void Net::SaveHdf5(const std::string& path) const {
  Public([&] { impl_->Save(path, /*as_hdf5=*/true); });
}

}  // namespace doppio::api
