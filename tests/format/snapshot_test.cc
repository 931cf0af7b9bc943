#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <filesystem>
#include <map>
#include <numeric>
#include <thread>

#include "caffe.pb.h"
#include "format/io/atomic_file.h"
#include "format/io/binary_proto.h"
#include "format/io/seal.h"
#include "format/weights/solver_state.h"
#include "format/weights/weights.h"
#include "mutate.h"
#include "support/expect_error.h"
#include "support/snapshot_files.h"
#include "support/temp_dir.h"

namespace doppio {
namespace {

using test::ErrorOf;
using test::SaveLayers;
using test::SaveState;
using test::TempDir;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

StoredBlob Ramp(const Shape& shape) {
  StoredBlob blob{.shape = shape, .data = std::vector<float>(shape.Count())};
  std::iota(blob.data.begin(), blob.data.end(), 0.5F);
  return blob;
}

// As "2x1 { 0.5, 1.5 }", so that a mismatch can be read.
std::string TextOf(const std::optional<StoredBlob>& blob) {
  return blob ? blob->shape.ToString() + " " + testing::PrintToString(blob->data) : "absent";
}

std::map<std::string, std::vector<std::string>> BlobsByLayer(
    const std::vector<LayerWeights>& layers) {
  std::map<std::string, std::vector<std::string>> blobs;
  for (const LayerWeights& layer : layers) {
    for (const auto& blob : layer.blobs) blobs[layer.name].push_back(TextOf(blob));
  }
  return blobs;
}

SolverState SampleState() {
  return {.iteration = 7,
          .current_step = 2,
          .learned_net = "out/a.caffemodel",
          .history = {Ramp({2, 3}), Ramp({})},
          .random_seed = ~uint64_t{0},
          .progress = {{.shards = 1L << 40, .records = {{"a/b", 1L << 41}, {"", 3}}}, {}},
          .recent_losses = {0.25F, 3},
          .tests_done = 1,
          .weights_checksum = ~uint32_t{0},
          .shards_per_step = 12,
          .reproducible = true,
          .device_kind = "abacus",
          .carried = {{"a/b", Ramp({2, 2})}, {"", Ramp({0})}}};
}

std::string Fixture(const std::string& suffix) {
  return DOPPIO_FIXTURES_DIR "/caffe_iter_1" + suffix;
}

TEST(StoredBlob, FitsByCaffesRule) {
  const struct {
    const char* why;
    StoredBlob blob;
    Shape target;
    bool fits;
  } kCases[] = {
      {"equal shapes", {.shape = {2, 3}}, {2, 3}, true},
      {"only legacy shapes are padded", {.shape = {1, 1, 2, 3}}, {2, 3}, false},
      {"padded on the left", {.shape = {1, 1, 2, 3}, .legacy_shape = true}, {2, 3}, true},
      {"not on the right", {.shape = {2, 3, 1, 1}, .legacy_shape = true}, {2, 3}, false},
      {"a scalar", {.shape = {1, 1, 1, 1}, .legacy_shape = true}, {}, true},
      {"five axes", {.shape = {1, 1, 1, 1}, .legacy_shape = true}, {1, 1, 1, 1, 1}, false},
  };
  for (const auto& [why, blob, target, fits] : kCases) EXPECT_EQ(blob.Fits(target), fits) << why;
}

TEST(BlobFile, KeepsEitherFormOfShape) {
  const TempDir dir;
  for (const bool legacy : {false, true}) {
    StoredBlob blob = Ramp({1, 3, 2, 2});
    blob.legacy_shape = legacy;
    WriteBlobFile(dir.Path("mean"), blob);
    EXPECT_EQ(TextOf(ReadBlobFile(dir.Path("mean"))), TextOf(blob));
    EXPECT_EQ(ReadBlobFile(dir.Path("mean")).legacy_shape, legacy);
  }
}

TEST(BlobFile, PrefersDoublesAndChecksTheCount) {
  const TempDir dir;
  caffe::BlobProto proto;
  proto.add_data(9);
  proto.add_double_data(0.25);
  const auto read = [&] { return ReadBlobFile(dir.Write("b", proto.SerializeAsString())); };
  EXPECT_EQ(TextOf(read()), "scalar { 0.25 }");
  proto.mutable_shape()->add_dim(-1);
  proto.mutable_shape()->add_dim(-1);
  EXPECT_THAT(ErrorOf(read), HasSubstr("shape -1x-1 but holds 1 values"));
  proto.set_num(1L << 30);
  EXPECT_THAT(ErrorOf([&] {
                BlobFromProto(proto, {"b", "123"}, "it");
              }),
              HasSubstr("1073741824x0x0x0 but holds 1 values (the file has 3 bytes)"));
}

// Each test runs with the suffix of either format.
class Snapshot : public testing::TestWithParam<std::string> {
 protected:
  static std::string Name(const std::string& stem) { return stem + GetParam(); }
  std::string Path(const std::string& stem) const { return dir_.Path(Name(stem)); }
  static bool IsHdf5Run() { return !GetParam().empty(); }

  TempDir dir_;
};

INSTANTIATE_TEST_SUITE_P(Format, Snapshot, testing::Values("", ".h5"),
                         [](const auto& run) { return run.param.empty() ? "Binary" : "Hdf5"; });

TEST_P(Snapshot, WeightsRoundTripUnderAnyName) {
  std::vector<LayerWeights> layers = {{"relu"}, {"a/relu"}, {"empty", {Ramp({0, 2})}}};
  layers.push_back({"twelve blobs", std::vector<std::optional<StoredBlob>>(12, Ramp({}))});
  layers.back().blobs[10] = Ramp({1, 2, 1, 2, 3});
  for (const char* name :
       {"a", "a/b", "x/y/z", "a/0", "a/%0", "7", "", ".", "..", "%", "/a", "a/", "a//b"}) {
    StoredBlob blob = Ramp({std::ssize(layers)});
    blob.diff = blob.data;
    layers.push_back({name, {blob}});
  }
  SaveLayers(Path("w"), layers);
  std::filesystem::rename(Path("w"), dir_.Path("known_by_content"));
  EXPECT_EQ(BlobsByLayer(ReadWeights(dir_.Path("known_by_content"))), BlobsByLayer(layers));
}

TEST_P(Snapshot, StateRoundTrips) {
  for (const SolverState& state : {SampleState(), SolverState()}) {
    SaveState(Path("s"), state);
    const SolverState read = ReadSolverState(Path("s"));
    EXPECT_EQ(read.iteration, state.iteration);
    EXPECT_EQ(read.current_step, state.current_step);
    EXPECT_EQ(read.learned_net, state.learned_net);
    EXPECT_EQ(read.random_seed, state.random_seed);
    EXPECT_EQ(read.progress, state.progress);
    EXPECT_EQ(read.recent_losses, state.recent_losses);
    EXPECT_EQ(read.tests_done, state.tests_done);
    EXPECT_EQ(read.weights_checksum, state.weights_checksum);
    EXPECT_EQ(read.shards_per_step, state.shards_per_step);
    EXPECT_EQ(read.reproducible, state.reproducible);
    EXPECT_EQ(read.device_kind, state.device_kind);
    EXPECT_EQ(read.carried.size(), state.carried.size());
    for (const auto& [name, blob] : state.carried) {
      EXPECT_EQ(TextOf(read.carried.at(name)), TextOf(blob));
    }
    ASSERT_EQ(read.history.size(), state.history.size());
    for (size_t i = 0; i < read.history.size(); ++i) {
      EXPECT_EQ(TextOf(read.history[i]), TextOf(state.history[i]));
    }
  }
}

TEST_P(Snapshot, WeightsKeepTheirClassNamesAndAStateItsLabel) {
  const std::vector<std::string> names = {"crane", "grüne Mamba, \"mamba\"", "crane"};
  SaveLayers(Path("w"), {{"a", {Ramp({3})}}}, names);
  EXPECT_EQ(ReadWeightsFile(Path("w")).class_names, names);
  EXPECT_EQ(PeekSeal(Path("w")).value_or(Seal()).checksum, ReadWeightsFile(Path("w")).checksum);

  proto::StateLabel label;
  label.mutable_run()->set_id(7);
  label.set_rolling(true);
  SaveState(Path("s"), SampleState(), label);
  EXPECT_EQ(PeekStateLabel(Path("s")).run().id(), 7);
  EXPECT_TRUE(PeekStateLabel(Path("s")).rolling());
  for (const std::string& other : {Path("w"), Path("absent"), Fixture(Name(".solverstate"))}) {
    EXPECT_FALSE(PeekStateLabel(other).has_run()) << other;
  }
}

TEST_P(Snapshot, TakesNoMoreDiskThanWasMeasured) {
  caffe::NetParameter net;
  std::vector<LayerWeights> layers;
  SolverState state;
  for (int i = 0; i < 300; ++i) {
    layers.push_back({"block" + std::to_string(i) + "/a/b", {Ramp({i}), Ramp({1, 1, 1, 2})}});
    net.add_layer()->set_name(layers.back().name);
    state.history.push_back(Ramp({i}));
  }
  const proto::StateLabel label;
  StateToWrite content{state, {}, label};
  for (const StoredBlob& blob : state.history) content.history.push_back(BlobSource::Of(blob));
  SaveLayers(Path("w"), layers);
  SaveState(Path("s"), state);
  for (const auto& [stem, measured] :
       {std::pair("w", MeasureWeights(WeightsToWrite::Of(net, layers), Path("w")).disk),
        {"s", MeasureState(content, Path("s")).disk}}) {
    const int64_t size = std::ssize(dir_.Read(Name(stem)));
    EXPECT_TRUE(IsHdf5Run() ? size <= measured : size == measured) << size << " " << measured;
  }
}

TEST(BinaryWeights, AreStreamedToTheBytesThatProtobufWrites) {
  const TempDir dir;
  caffe::NetParameter net;
  net.set_name("net");
  net.set_bn_stats_batch_size(2);
  caffe::LayerParameter& layer = *net.add_layer();
  layer.set_name("a");
  layer.mutable_inner_product_param()->set_num_output(3);
  net.add_layer()->set_name("b");
  StoredBlob large = Ramp({3, 50'001});  // Several reads, and a part of one.
  large.diff = large.data;
  const std::vector<LayerWeights> layers = {{"a", {large, Ramp({0}), Ramp({})}}, {"b"}};
  SaveWeights(WeightsToWrite::Of(net, layers), dir.Path("w"));
  for (const auto& blob : layers[0].blobs) *layer.add_blobs() = BlobToProto(*blob, "");
  EXPECT_TRUE(test::Unsealed(dir.Read("w")) == net.SerializeAsString());
}

// The errors are 2 and 4, so the shared weight has gradient 6. The rate is 1/8.
TEST_P(Snapshot, ReadsWhatCaffeWrote) {
  const std::string weights = "2x3 { 0.25, 0.25, 0.25, 0.25, 0.25, 0.25 }";
  auto blobs = BlobsByLayer(ReadWeights(Fixture(Name(".caffemodel"))));
  EXPECT_THAT(blobs["owner"], ElementsAre(weights, "2 { -0.25, -0.25 }"));
  EXPECT_THAT(blobs["sharer"], ElementsAre(IsHdf5Run() ? "absent" : weights, "2 { 1.5, 1.5 }"));

  const SolverState state = ReadSolverState(Fixture(Name(".solverstate")));
  EXPECT_EQ(state.iteration, 1);
  EXPECT_EQ(state.learned_net, Name("caffe_iter_1.caffemodel"));
  ASSERT_EQ(state.history.size(), 3);
  EXPECT_EQ(TextOf(state.history[2]), "2 { 0.5, 0.5 }");
  EXPECT_FALSE(state.random_seed.has_value());
  EXPECT_TRUE(state.progress.empty());
}

TEST_P(Snapshot, NamesTheFlagForAFileOfTheOtherKind) {
  EXPECT_THAT(ErrorOf([&] { ReadSolverState(Fixture(Name(".caffemodel"))); }),
              AllOf(StartsWith(Fixture(Name(".caffemodel"))), HasSubstr("goes to --weights")));
  SaveState(Path("s"), SampleState());
  for (const std::string& path : {Path("s"), Fixture(Name(".solverstate"))}) {
    EXPECT_THAT(ErrorOf([&] { ReadWeights(path); }), HasSubstr("goes to --snapshot"));
  }
}

TEST_P(Snapshot, RefusesANegativeIteration) {
  SaveState(Path("s"), SolverState{.iteration = -1});
  EXPECT_THAT(ErrorOf([&] { ReadSolverState(Path("s")); }), HasSubstr("negative count"));
}

TEST_P(Snapshot, RefusesEveryTruncationSilently) {
  SaveState(Path("s"), SampleState());
  SaveLayers(Path("w"), {{"a", {Ramp({2, 3}), Ramp({2})}}});
  testing::internal::CaptureStderr();
  for (const std::string stem : {"s", "w"}) {
    const std::string whole = dir_.Read(Name(stem));
    const size_t needed = TrimHdf5(whole).size();
    for (size_t size = 0; size < needed; size += IsHdf5Run() ? 37 : 1) {
      const std::string cut = dir_.Write("cut", whole.substr(0, size));
      EXPECT_THAT(
          stem == "s" ? ErrorOf([&] { ReadSolverState(cut); }) : ErrorOf([&] { ReadWeights(cut); }),
          AllOf(StartsWith(cut), HasSubstr("has " + std::to_string(size) + " bytes")));
    }
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST_P(Snapshot, RefusesAChangeOfAnyByte) {
  SaveState(Path("s"), SampleState());
  SaveLayers(Path("w"), {{"a", {Ramp({2, 3}), Ramp({2})}}});
  for (const std::string stem : {"s", "w"}) {
    const std::string whole = dir_.Read(Name(stem));
    for (size_t at = 0; at < whole.size(); ++at) {
      std::string content = whole;
      content[at] = static_cast<char>(content[at] ^ (1 << at % 8));
      const std::string bad = dir_.Write("bad", content);
      ASSERT_THAT(
          stem == "s" ? ErrorOf([&] { ReadSolverState(bad); }) : ErrorOf([&] { ReadWeights(bad); }),
          StartsWith(bad))
          << stem << " at " << at;
    }
  }
}

// The seal as docs/reference/formats.md describes it, with a CRC-32 that goes bit by bit.
std::string SealedByHand(const std::string& payload, bool hdf5, uint32_t version) {
  const auto bytes = [](auto value) {
    return std::string(reinterpret_cast<const char*>(&value), sizeof(value));
  };
  const std::string before = (hdf5 ? payload : "") + "\x85\x7d";
  const std::string after = "\x8d\x7d" + bytes(version) + "\x91\x7d" +
                            bytes(uint64_t{payload.size() + 22}) + (hdf5 ? "" : payload);
  uint32_t crc = ~0U;
  for (const unsigned char byte : before + after) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc % 2 * 0xEDB88320);
  }
  return before + bytes(~crc) + after;
}

TEST_P(Snapshot, HasTheDocumentedSealAndRefusesAStateOfALaterVersion) {
  SaveState(Path("s"), SampleState());
  const std::string state = dir_.Read(Name("s"));
  const std::string payload = state.substr(IsHdf5Run() ? 0 : kSealBytes, state.size() - kSealBytes);
  EXPECT_TRUE(state == SealedByHand(payload, IsHdf5Run(), 2));
  const std::string later = dir_.Write("s", SealedByHand(payload, IsHdf5Run(), 3));
  EXPECT_THROW(ReadSolverState(later), LaterVersion);

  SaveLayers(Path("w"), {{"a", {Ramp({2})}}});
  dir_.Write("later", SealedByHand(test::Unsealed(dir_.Read(Name("w"))), IsHdf5Run(), 2));
  EXPECT_EQ(BlobsByLayer(ReadWeights(dir_.Path("later"))), BlobsByLayer(ReadWeights(Path("w"))));
}

TEST_P(Snapshot, DamageGivesAnErrorOrConsistentBlobs) {
  SaveLayers(Path("w"), {{"a", {Ramp({2, 3}), Ramp({2})}}, {"b/c", {Ramp({4})}}});
  SaveState(Path("s"), SampleState());
  int refused = 0;
  const auto expect_consistent = [](const StoredBlob& blob) {
    EXPECT_EQ(blob.shape.Count(), std::ssize(blob.data));
  };
  testing::internal::CaptureStderr();
  for (uint64_t seed = 0; seed < 400; ++seed) {
    const bool is_state = seed % 2 == 0;
    const std::string path = dir_.Write(
        "bad", test::Mutate(test::Unsealed(dir_.Read(Name(is_state ? "s" : "w"))), seed));
    const std::string error = ErrorOf([&] {
      if (is_state) {
        for (const StoredBlob& blob : ReadSolverState(path).history) expect_consistent(blob);
        return;
      }
      for (const LayerWeights& layer : ReadWeights(path)) {
        for (const auto& blob : layer.blobs) expect_consistent(blob.value_or(Ramp({})));
      }
    });
    refused += error.starts_with(path) ? 1 : 0;
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_GT(refused, 100);
}

// Protobuf keeps the fields that it does not know, as it does in pycaffe's caffe_pb2.
TEST(Weights, LoadAfterAnotherProgramHasEditedThem) {
  const TempDir dir;
  SaveLayers(dir.Path("w"), {{"a", {Ramp({2})}}});
  caffe::NetParameter net;
  ASSERT_TRUE(net.ParseFromString(dir.Read("w")));
  net.mutable_layer(0)->mutable_blobs(0)->set_data(1, 9);
  ASSERT_EQ(net.ByteSizeLong(), dir.Read("w").size());
  EXPECT_THAT(BlobsByLayer(ReadWeights(dir.Write("w", net.SerializeAsString())))["a"],
              ElementsAre("2 { 0.5, 9 }"));
}

TEST(Weights, SaysWhatAWrongFileIs) {
  const TempDir dir;
  const struct {
    const char* why;
    std::string content;
    const char* says;
  } kCases[] = {
      {"protobuf would parse it", "", "an empty file"},
      {"an error page", "\n<html><body>404</body></html>", "a web page"},
      {"a clone without LFS", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"still packed", "\x1f\x8b\x08", "unpack it"},
      {"a prototxt", "name: 'net'\n", "a prototxt goes to"},
      {"a mean image", "\x08\x01\x10\x03", "mean_file"},
      {"only the net's name arrived", "\n\x01n", "cut short"},
  };
  for (const auto& [why, content, says] : kCases) {
    const std::string path = dir.Write("w", content);
    EXPECT_THAT(ErrorOf([&] { ReadWeights(path); }),
                AllOf(StartsWith(path), HasSubstr(says),
                      HasSubstr(std::to_string(content.size()) + " bytes")))
        << why;
  }
}

TEST(Weights, BinaryProtoEndsAtTwoGigabytes) {
  const TempDir dir;
  const std::string path = dir.Write("sparse", "\n\x01n");
  std::filesystem::resize_file(path, 1L << 31);
  EXPECT_THAT(ErrorOf([&] { ReadWeights(path); }), HasSubstr("over 2 GB (2147483648 bytes"));
  EXPECT_THAT(ErrorOf([] { RequireFitsBinaryProto(1L << 31, "w"); }),
              HasSubstr("snapshot_format: HDF5"));
}

// Unlike ours, Caffe's files have no checksums, so damage reaches HDF5's own parsers.
TEST(Hdf5, DamageToCaffesFilesGivesAnErrorOrBlobs) {
  const TempDir dir;
  for (const std::string name : {".caffemodel.h5", ".solverstate.h5"}) {
    std::filesystem::copy_file(Fixture(name), dir.Path(name));
    const std::string sound = dir.Read(name);
    const auto is_refused = [&](const std::string& content) {
      const std::string path = dir.Write("bad", content);
      const std::string error = name == ".caffemodel.h5" ? ErrorOf([&] { ReadWeights(path); })
                                                         : ErrorOf([&] { ReadSolverState(path); });
      return error.starts_with(path);
    };
    int refused = 0;
    for (uint64_t seed = 0; seed < 300; ++seed) {
      refused += is_refused(test::Mutate(sound, seed)) ? 1 : 0;
    }
    EXPECT_GT(refused, 100);
    EXPECT_LT(refused, 300);

    // The type of floats: their size, the offset and count of their bits, and those of the
    // exponent.
    const size_t type = sound.find(std::string("\x11\x20\x1f\0\x04\0\0\0", 8));
    ASSERT_NE(type, std::string::npos);
    for (const size_t field : {4, 7, 8, 10, 12, 13}) {
      EXPECT_TRUE(is_refused(std::string(sound).replace(type + field, 1, 1, '\x70'))) << field;
    }
  }
}

TEST(Hdf5, RefusesTwoLayersOfOneName) {
  const TempDir dir;
  EXPECT_THAT(ErrorOf([&] {
                SaveLayers(dir.Path("w.h5"), {{"a", {Ramp({1})}}, {"a", {Ramp({1})}}});
              }),
              HasSubstr(R"(are named "a")"));
  EXPECT_FALSE(dir.Has("w.h5"));
}

TEST(Hdf5, HoldsNoTimeOfDay) {
  const TempDir dir;
  const auto bytes = [&](const std::string& name) {
    SaveLayers(dir.Path(name), {{"a/b", {Ramp({2, 3})}}});
    const std::string weights = dir.Read(name);
    SaveState(dir.Path(name), SampleState());
    return weights + dir.Read(name);
  };
  const std::string first = bytes("first.h5");
  std::this_thread::sleep_for(std::chrono::milliseconds(1100));  // HDF5 counts whole seconds.
  EXPECT_TRUE(first == bytes("second.h5"));
}

}  // namespace
}  // namespace doppio

// HDF5 leaks on its own way out of a damaged file.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" const char* __lsan_default_suppressions() { return "leak:libhdf5"; }
