#include "format/weights/solver_state.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "caffe.pb.h"
#include "format/io/binary_proto.h"
#include "format/io/hdf5_reader.h"
#include "format/io/peek.h"
#include "format/io/protobuf_versions.h"
#include "format/io/seal.h"
#include "snapshot.pb.h"

namespace doppio {
namespace {

std::map<std::string, StoredBlob> ReadCarried(const InputFile& file,
                                              const google::protobuf::UnknownFieldSet& fields) {
  std::map<std::string, StoredBlob> carried;
  for (int i = 0; i < fields.field_count(); ++i) {
    const google::protobuf::UnknownField& field = fields.field(i);
    if (field.number() != proto::StateExtras::kCarriedFieldNumber) continue;
    proto::StateExtras::Blob named;
    caffe::BlobProto blob;
    if (field.type() != google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED ||
        !named.ParseFromString(field.length_delimited()) || !blob.ParseFromString(named.blob())) {
      throw WrongKind(file, FileKind::kSolverState, FileKind::kSolverState);
    }
    carried[named.name()] = BlobFromProto(blob, file, "a carried blob");
  }
  return carried;
}

std::vector<StoredBlob> TakeBlobs(google::protobuf::RepeatedPtrField<caffe::BlobProto>& protos,
                                  const InputFile& file, const char* field) {
  std::vector<StoredBlob> blobs;
  for (caffe::BlobProto& proto : protos) {
    blobs.push_back(BlobFromProto(proto, file, fmt::format("{} blob {}", field, blobs.size())));
    caffe::BlobProto().Swap(&proto);  // Frees it, which clearing would not.
  }
  return blobs;
}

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
  state.history = TakeBlobs(*proto.mutable_history(), file, "history");
  state.training_weights = TakeBlobs(*proto.mutable_training_weights(), file, "training_weights");
  if (proto.has_best()) {
    const caffe::BestProgress& best = proto.best();
    state.best_output = best.output();
    state.best = {best.iter(), static_cast<float>(best.value()),
                  static_cast<float>(best.value_to_beat()), best.tests_without_gain()};
  }
  state.carried = ReadCarried(file, proto.unknown_fields());
  if (proto.has_random_seed()) state.random_seed = proto.random_seed();
  if (proto.has_weights_checksum()) state.weights_checksum = proto.weights_checksum();
  for (const caffe::NetProgress& net : proto.progress()) {
    NetProgress& progress = state.progress.emplace_back(NetProgress{.shards = net.shards()});
    for (const auto& layer : net.data_layer()) progress.records[layer.name()] = layer.records();
  }
  return state;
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

std::vector<StoredBlob> ReadHdf5Blobs(const Hdf5Reader& reader, const std::string& group) {
  std::vector<StoredBlob> blobs;
  for (int64_t i = 0, count = reader.CountMembers(group); i < count; ++i) {
    blobs.push_back(reader.ReadBlob(fmt::format("{}/{}", group, i)));
  }
  return blobs;
}

BestScore ReadHdf5Best(const Hdf5Reader& reader, const InputFile& file) {
  const std::vector<float> values = reader.ReadBlob("best/values").data;
  if (values.size() != 2) throw WrongKind(file, FileKind::kSolverState, FileKind::kSolverState);
  return {reader.ReadInteger<int32_t>("best/iter"), values[0], values[1],
          reader.ReadInteger<int32_t>("best/tests_without_gain")};
}

SolverState ReadHdf5State(InputFile& file) {
  const Hdf5Reader reader(file, FileKind::kSolverState);
  SolverState state;
  state.iteration = reader.ReadInteger<int32_t>("iter");
  state.current_step = reader.ReadInteger<int32_t>("current_step");
  if (reader.Has("learned_net")) state.learned_net = reader.ReadString("learned_net");
  state.history = ReadHdf5Blobs(reader, "history");
  if (reader.Has("training_weights"))
    state.training_weights = ReadHdf5Blobs(reader, "training_weights");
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
  if (reader.Has("best")) {
    state.best_output = reader.ReadString("best/output");
    state.best = ReadHdf5Best(reader, file);
  }
  const int64_t carried = reader.Has("carried") ? reader.CountMembers("carried") : 0;
  for (int64_t i = 0; i < carried; ++i) {
    state.carried[reader.ReadString(fmt::format("carried/{}/name", i))] =
        reader.ReadBlob(fmt::format("carried/{}/blob", i));
  }
  return state;
}

bool HasNegativeCount(const NetProgress& progress) {
  return progress.shards < 0 ||
         std::ranges::any_of(progress.records, [](const auto& layer) { return layer.second < 0; });
}

}  // namespace

SolverState ReadSolverState(const std::string& path) {
  InputFile file = ReadInputFile(path);
  if (const std::optional<Seal> seal = CheckSeal(file); seal && seal->version > kStateVersion) {
    throw LaterVersion(file.path,
                       fmt::format("its format has version {}, and this Doppio reads up to {}",
                                   seal->version, kStateVersion),
                       "resume with the Doppio that wrote it, or start anew with --weights");
  }
  SolverState state = IsHdf5(file.content) ? ReadHdf5State(file) : ReadBinaryState(file);
  if (state.iteration < 0 || state.current_step < 0 || state.tests_done < 0 ||
      state.shards_per_step < 0 || state.best.tests_without_gain < 0 ||
      std::ranges::any_of(state.progress, HasNegativeCount)) {
    throw file.Fault("the state holds a negative count, so it is damaged",
                     "copy it again, or use an earlier snapshot");
  }
  return state;
}

proto::StateLabel PeekStateLabel(const std::string& path) {
  // The field label_bytes: two bytes of tag, and four of value.
  constexpr int64_t kSizeBytes = 6;
  const int64_t after = IsHdf5(PeekAt(path, 0, kSealBytes)) ? kSealBytes : 0;
  const ProtobufSilencer silencer;
  proto::StateLabel label;
  if (!label.ParseFromString(PeekAt(path, -after - kSizeBytes, kSizeBytes))) return {};
  const int64_t bytes = label.label_bytes();
  const bool is_whole = label.ParseFromString(PeekAt(path, -after - bytes, bytes));
  return is_whole && label.run().id() != 0 ? label : proto::StateLabel();
}

}  // namespace doppio
