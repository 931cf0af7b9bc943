#include "format/weights/state_writer.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "caffe.pb.h"
#include "format/io/binary_proto.h"
#include "format/io/hdf5_writer.h"
#include "format/io/wire_message.h"
#include "snapshot.pb.h"

namespace doppio {
namespace {

std::string BytesOfLabel(proto::StateLabel label) {
  label.set_label_bytes(0);  // Its size does not depend on its value.
  label.set_label_bytes(static_cast<uint32_t>(label.ByteSizeLong()));
  return label.SerializeAsString();
}

caffe::SolverState WithoutBlobs(const SolverState& state) {
  caffe::SolverState message;
  message.set_iter(state.iteration);
  message.set_learned_net(state.learned_net);
  message.set_current_step(state.current_step);
  if (state.random_seed) message.set_random_seed(*state.random_seed);
  for (const NetProgress& progress : state.progress) {
    caffe::NetProgress& net = *message.add_progress();
    net.set_shards(progress.shards);
    for (const auto& [name, records] : progress.records) {
      caffe::NetProgress::DataLayer& layer = *net.add_data_layer();
      layer.set_name(name);
      layer.set_records(records);
    }
  }
  message.mutable_recent_loss()->Add(state.recent_losses.begin(), state.recent_losses.end());
  message.set_tests_done(state.tests_done);
  if (state.weights_checksum) message.set_weights_checksum(*state.weights_checksum);
  message.set_shards_per_step(state.shards_per_step);
  message.set_reproducible(state.reproducible);
  message.set_device_kind(state.device_kind);
  if (!state.best_output.empty()) {
    caffe::BestProgress& best = *message.mutable_best();
    best.set_output(state.best_output);
    best.set_iter(state.best.iteration);
    best.set_value(state.best.value);
    best.set_value_to_beat(state.best.value_to_beat);
    best.set_tests_without_gain(state.best.tests_without_gain);
  }
  return message;
}

WireMessage WireOfState(const StateToWrite& content) {
  WireMessage wire(WithoutBlobs(content.state), caffe::SolverState::kHistoryFieldNumber,
                   std::vector<WireMessage>(content.history.begin(), content.history.end()));
  for (const BlobSource& blob : content.training_weights) {
    wire.AppendField(caffe::SolverState::kTrainingWeightsFieldNumber, WireMessage(blob));
  }
  for (const auto& [name, blob] : content.state.carried) {
    proto::StateExtras::Blob named;
    named.set_name(name);
    wire.AppendField(
        proto::StateExtras::kCarriedFieldNumber,
        {named, proto::StateExtras::Blob::kBlobFieldNumber, {WireMessage(BlobSource::Of(blob))}});
  }
  wire.AppendBytes(BytesOfLabel(content.label));
  return wire;
}

void AddProgress(const NetProgress& progress, const std::string& group, Hdf5Writer& writer) {
  writer.AddInteger(group + "/shards", progress.shards);
  writer.AddGroup(group + "/data_layer");
  int index = 0;
  for (const auto& [name, records] : progress.records) {
    const std::string layer = fmt::format("{}/data_layer/{}", group, index++);
    writer.AddString(layer + "/name", name);
    writer.AddInteger(layer + "/records", records);
  }
}

void AddBlobs(const std::vector<BlobSource>& blobs, const std::string& group, Hdf5Writer& writer) {
  writer.AddGroup(group);
  for (int index = 0; const BlobSource& blob : blobs) {
    writer.AddFloats(fmt::format("{}/{}", group, index++), blob.shape,
                     blob.data(0, blob.shape.Count()));
  }
}

std::string Hdf5OfState(const StateToWrite& content, const std::string& path, int64_t bytes) {
  const SolverState& state = content.state;
  Hdf5Writer writer(path, bytes);
  writer.AddInteger("iter", state.iteration);
  writer.AddInteger("current_step", state.current_step);
  writer.AddString("learned_net", state.learned_net);
  AddBlobs(content.history, "history", writer);
  if (!content.training_weights.empty())
    AddBlobs(content.training_weights, "training_weights", writer);
  if (state.random_seed) writer.AddInteger("random_seed", *state.random_seed);
  for (size_t i = 0; i < state.progress.size(); ++i) {
    AddProgress(state.progress[i], fmt::format("progress/{}", i), writer);
  }
  writer.AddFloats("recent_loss", {std::ssize(state.recent_losses)}, state.recent_losses);
  writer.AddInteger("tests_done", state.tests_done);
  if (state.weights_checksum) {
    writer.AddInteger("weights_checksum", int64_t{*state.weights_checksum});
  }
  writer.AddInteger("shards_per_step", state.shards_per_step);
  writer.AddInteger("reproducible", state.reproducible ? 1 : 0);
  writer.AddString("device_kind", state.device_kind);
  if (!state.best_output.empty()) {
    writer.AddString("best/output", state.best_output);
    writer.AddInteger("best/iter", state.best.iteration);
    writer.AddFloats("best/values", {2}, std::array{state.best.value, state.best.value_to_beat});
    writer.AddInteger("best/tests_without_gain", state.best.tests_without_gain);
  }
  for (int index = 0; const auto& [name, blob] : state.carried) {
    const std::string group = fmt::format("carried/{}", index++);
    writer.AddString(group + "/name", name);
    writer.AddFloats(group + "/blob", blob.shape, blob.data);
  }
  return writer.Finish();
}

}  // namespace

FileNeed MeasureState(const StateToWrite& content, const std::string& path, int64_t more_floats) {
  const int64_t wire_bytes = static_cast<int64_t>(kSealBytes) + WireOfState(content).bytes() +
                             more_floats * static_cast<int64_t>(sizeof(float));
  if (!HasHdf5Suffix(path)) {
    RequireFitsBinaryProto(wire_bytes, path);
    return {.disk = wire_bytes};
  }
  // An HDF5 file has the same values, plus the structure of each dataset. It is built in memory, a
  // blob at a time.
  constexpr size_t kLooseDatasets = 18;
  size_t datasets = kLooseDatasets + content.history.size() + content.training_weights.size() +
                    2 * content.state.carried.size();
  for (const NetProgress& net : content.state.progress) datasets += 1 + 2 * net.records.size();
  const int64_t bytes = wire_bytes + static_cast<int64_t>(datasets) * BlobSource().BytesInHdf5();
  int64_t largest = 0;
  for (const BlobSource& blob : content.history) largest = std::max(largest, blob.BytesInHdf5());
  return {.disk = bytes, .memory = bytes + largest};
}

void WriteState(const StateToWrite& content, DraftFile& file) {
  const FileNeed need = MeasureState(content, file.path());
  const bool is_hdf5 = HasHdf5Suffix(file.path());
  SealWriter sealed(file, is_hdf5);
  if (is_hdf5) {
    sealed.Append(TrimHdf5(Hdf5OfState(content, file.path(), need.disk)));
    sealed.Append(BytesOfLabel(content.label));
  } else {
    WireOfState(content).WriteTo(sealed);
  }
  sealed.Finish(kStateVersion);
}

}  // namespace doppio
