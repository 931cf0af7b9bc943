#include "format/solver_state.h"

#include <fmt/core.h>

#include <algorithm>

#include "caffe.pb.h"
#include "format/atomic_file.h"
#include "format/binary_proto.h"
#include "format/hdf5_reader.h"
#include "format/hdf5_writer.h"

namespace doppio {
namespace {

SolverState ReadBinaryState(const InputFile& file) {
  caffe::SolverState proto;
  ParseBinaryProto(file, FileKind::kSolverState, proto);
  // A file that is cut between two fields parses. current_step is the last one written.
  if (!proto.has_iter() || !proto.has_current_step()) {
    throw WrongKind(file, GuessKind(file.content), FileKind::kSolverState);
  }
  SolverState state{.iteration = proto.iter(),
                    .current_step = proto.current_step(),
                    .learned_net = proto.learned_net()};
  for (int i = 0; i < proto.history_size(); ++i) {
    state.history.push_back(
        BlobFromProto(proto.history(i), file, fmt::format("history blob {}", i)));
  }
  if (proto.has_random_seed()) state.random_seed = proto.random_seed();
  for (const caffe::NetProgress& net : proto.progress()) {
    NetProgress& progress = state.progress.emplace_back(NetProgress{.shards = net.shards()});
    for (const auto& layer : net.data_layer()) progress.records[layer.name()] = layer.records();
  }
  return state;
}

caffe::SolverState CaffeFieldsOf(const SolverState& state, const std::string& path) {
  caffe::SolverState proto;
  proto.set_iter(state.iteration);
  proto.set_learned_net(state.learned_net);
  for (const StoredBlob& blob : state.history) *proto.add_history() = BlobToProto(blob, path);
  proto.set_current_step(state.current_step);
  return proto;
}

caffe::SolverState OwnFieldsOf(const SolverState& state) {
  caffe::SolverState proto;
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
  return proto;
}

void WriteBinaryState(const std::string& path, const SolverState& state) {
  // Ours go first. At the end they could be cut off and leave what looks like a state of Caffe's.
  std::string content;
  AppendBinaryProto(OwnFieldsOf(state), path, content);
  AppendBinaryProto(CaffeFieldsOf(state, path), path, content);
  WriteFileAtomically(path, content);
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

void WriteHdf5State(const std::string& path, const SolverState& state) {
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
  writer.Save();
}

bool HasNegativeCount(const NetProgress& progress) {
  return progress.shards < 0 ||
         std::ranges::any_of(progress.records, [](const auto& layer) { return layer.second < 0; });
}

}  // namespace

SolverState ReadSolverState(const std::string& path) {
  InputFile file = ReadInputFile(path);
  SolverState state = IsHdf5(file.content) ? ReadHdf5State(file) : ReadBinaryState(file);
  if (state.iteration < 0 || state.current_step < 0 ||
      std::ranges::any_of(state.progress, HasNegativeCount)) {
    throw file.Fault("the state holds a negative count, so it is damaged",
                     "copy it again, or use an earlier snapshot");
  }
  return state;
}

void WriteSolverState(const std::string& path, const SolverState& state) {
  if (HasHdf5Suffix(path)) {
    WriteHdf5State(path, state);
  } else {
    WriteBinaryState(path, state);
  }
}

}  // namespace doppio
