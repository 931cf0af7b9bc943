#include "format/solver_state.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "caffe.pb.h"
#include "format/binary_proto.h"
#include "format/hdf5_reader.h"
#include "format/hdf5_writer.h"
#include "format/seal.h"

namespace doppio {
namespace {

SolverState ReadBinaryState(const InputFile& file) {
  caffe::SolverState proto;
  ParseBinaryProto(file, FileKind::kSolverState, proto);
  // A file that is cut between two fields parses. current_step is the last of Caffe's.
  if (!proto.has_iter() || !proto.has_current_step()) {
    throw WrongKind(file, GuessKind(file.content), FileKind::kSolverState);
  }
  SolverState state{.iteration = proto.iter(),
                    .current_step = proto.current_step(),
                    .learned_net = proto.learned_net(),
                    .recent_losses = {proto.recent_loss().begin(), proto.recent_loss().end()},
                    .tests_done = proto.tests_done(),
                    .shards_per_step = proto.shards_per_step(),
                    .reproducible = proto.reproducible(),
                    .device_kind = proto.device_kind()};
  for (int i = 0; i < proto.history_size(); ++i) {
    state.history.push_back(
        BlobFromProto(proto.history(i), file, fmt::format("history blob {}", i)));
  }
  if (proto.has_random_seed()) state.random_seed = proto.random_seed();
  if (proto.has_weights_checksum()) state.weights_checksum = proto.weights_checksum();
  for (const caffe::NetProgress& net : proto.progress()) {
    NetProgress& progress = state.progress.emplace_back(NetProgress{.shards = net.shards()});
    for (const auto& layer : net.data_layer()) progress.records[layer.name()] = layer.records();
  }
  return state;
}

std::string EncodeBinaryState(const std::string& path, SolverState state) {
  caffe::SolverState proto;
  proto.set_iter(state.iteration);
  proto.set_learned_net(state.learned_net);
  for (StoredBlob& blob : state.history) {
    *proto.add_history() = BlobToProto(std::exchange(blob, {}), path);
  }
  proto.set_current_step(state.current_step);
  if (state.random_seed) proto.set_random_seed(*state.random_seed);
  for (const NetProgress& progress : state.progress) {
    caffe::NetProgress& net = *proto.add_progress();
    net.set_shards(progress.shards);
    for (const auto& [name, records] : progress.records) {
      caffe::NetProgress::DataLayer& layer = *net.add_data_layer();
      layer.set_name(name);
      layer.set_records(records);
    }
  }
  proto.mutable_recent_loss()->Add(state.recent_losses.begin(), state.recent_losses.end());
  proto.set_tests_done(state.tests_done);
  if (state.weights_checksum) proto.set_weights_checksum(*state.weights_checksum);
  proto.set_shards_per_step(state.shards_per_step);
  proto.set_reproducible(state.reproducible);
  proto.set_device_kind(state.device_kind);
  std::string content(kSealBytes, '\0');
  AppendBinaryProto(proto, path, content);
  return content;
}

NetProgress ReadHdf5Progress(const Hdf5Reader& reader, const std::string& group) {
  NetProgress progress{.shards = reader.ReadInteger<int64_t>(group + "/shards")};
  for (int64_t i = 0, count = reader.CountMembers(group + "/data_layer"); i < count; ++i) {
    const std::string layer = fmt::format("{}/data_layer/{}", group, i);
    progress.records[reader.ReadString(layer + "/name")] =
        reader.ReadInteger<int64_t>(layer + "/records");
  }
  return progress;
}

SolverState ReadHdf5State(InputFile& file) {
  const Hdf5Reader reader(file, FileKind::kSolverState);
  SolverState state;
  state.iteration = reader.ReadInteger<int32_t>("iter");
  state.current_step = reader.ReadInteger<int32_t>("current_step");
  if (reader.Has("learned_net")) state.learned_net = reader.ReadString("learned_net");
  for (int64_t i = 0, count = reader.CountMembers("history"); i < count; ++i) {
    state.history.push_back(reader.ReadBlob(fmt::format("history/{}", i)));
  }
  if (reader.Has("random_seed")) state.random_seed = reader.ReadInteger<uint64_t>("random_seed");
  const int64_t nets = reader.Has("progress") ? reader.CountMembers("progress") : 0;
  for (int64_t i = 0; i < nets; ++i) {
    state.progress.push_back(ReadHdf5Progress(reader, fmt::format("progress/{}", i)));
  }
  if (reader.Has("recent_loss")) state.recent_losses = reader.ReadBlob("recent_loss").data;
  if (reader.Has("tests_done")) state.tests_done = reader.ReadInteger<int32_t>("tests_done");
  if (reader.Has("weights_checksum")) {
    state.weights_checksum = reader.ReadInteger<int64_t>("weights_checksum");
  }
  if (reader.Has("shards_per_step")) {
    state.shards_per_step = reader.ReadInteger<int64_t>("shards_per_step");
  }
  state.reproducible =
      reader.Has("reproducible") && reader.ReadInteger<int32_t>("reproducible") != 0;
  if (reader.Has("device_kind")) state.device_kind = reader.ReadString("device_kind");
  return state;
}

void WriteHdf5Progress(const NetProgress& progress, const std::string& group, Hdf5Writer& writer) {
  writer.AddInteger(group + "/shards", progress.shards);
  writer.AddGroup(group + "/data_layer");
  int index = 0;
  for (const auto& [name, records] : progress.records) {
    const std::string layer = fmt::format("{}/data_layer/{}", group, index++);
    writer.AddString(layer + "/name", name);
    writer.AddInteger(layer + "/records", records);
  }
}

std::string EncodeHdf5State(const std::string& path, const SolverState& state) {
  Hdf5Writer writer(path);
  writer.AddInteger("iter", state.iteration);
  writer.AddInteger("current_step", state.current_step);
  writer.AddString("learned_net", state.learned_net);
  writer.AddGroup("history");
  for (size_t i = 0; i < state.history.size(); ++i) {
    writer.AddFloats(fmt::format("history/{}", i), state.history[i].shape, state.history[i].data);
  }
  if (state.random_seed) writer.AddInteger("random_seed", *state.random_seed);
  for (size_t i = 0; i < state.progress.size(); ++i) {
    WriteHdf5Progress(state.progress[i], fmt::format("progress/{}", i), writer);
  }
  writer.AddFloats("recent_loss", {std::ssize(state.recent_losses)}, state.recent_losses);
  writer.AddInteger("tests_done", state.tests_done);
  if (state.weights_checksum) {
    writer.AddInteger("weights_checksum", int64_t{*state.weights_checksum});
  }
  writer.AddInteger("shards_per_step", state.shards_per_step);
  writer.AddInteger("reproducible", state.reproducible ? 1 : 0);
  writer.AddString("device_kind", state.device_kind);
  return writer.Finish();
}

bool HasNegativeCount(const NetProgress& progress) {
  return progress.shards < 0 ||
         std::ranges::any_of(progress.records, [](const auto& layer) { return layer.second < 0; });
}

}  // namespace

SolverState ReadSolverState(const std::string& path) {
  InputFile file = ReadInputFile(path);
  if (const std::optional<Seal> seal = CheckSeal(file); seal && seal->version > kSnapshotVersion) {
    throw LaterVersion(file.path,
                       fmt::format("its format has version {}, and this Doppio reads up to {}",
                                   seal->version, kSnapshotVersion),
                       "resume with the Doppio that wrote it, or start anew with --weights");
  }
  SolverState state = IsHdf5(file.content) ? ReadHdf5State(file) : ReadBinaryState(file);
  if (state.iteration < 0 || state.current_step < 0 || state.tests_done < 0 ||
      state.shards_per_step < 0 || std::ranges::any_of(state.progress, HasNegativeCount)) {
    throw file.Fault("the state holds a negative count, so it is damaged",
                     "copy it again, or use an earlier snapshot");
  }
  return state;
}

std::string EncodeSolverState(const std::string& path, SolverState state) {
  std::string content = HasHdf5Suffix(path) ? EncodeHdf5State(path, state)
                                            : EncodeBinaryState(path, std::move(state));
  AddSeal(content);
  return content;
}

}  // namespace doppio
