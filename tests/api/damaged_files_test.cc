// A whole job on damaged files: it trains, or it is refused with a cause and a fix. The tests of
// each format stop at its reader; these follow what a reader lets through to the end of a step.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/random.h"
#include "caffe.pb.h"
#include "doppio/solver.h"
#include "format/io/stored_blob.h"
#include "format/mutate.h"
#include "format/weights/solver_state.h"
#include "support/snapshot_files.h"
#include "support/tiny_job.h"

namespace doppio::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

template <typename Choices>
const auto& OneOf(const Choices& choices, RandomStream random) {
  return choices[random.Below(0, std::size(choices))];
}

// Every fourth one is cut short.
std::string Mutant(const std::string& sound, int seed) {
  if (seed % 4 != 0) return Mutate(sound, seed);
  return sound.substr(0, RandomStream(seed).Below(0, sound.size()));
}

// Replaces a value with another of the text's, or drops its field. Unlike most changes of single
// bytes, that leaves a text which parses.
std::string WithOtherValue(std::string text, RandomStream random) {
  struct Field {
    size_t name, value, end;
  };
  std::vector<Field> fields;
  for (size_t at = text.find(": "); at != std::string::npos; at = text.find(": ", at + 1)) {
    fields.push_back({text.find_last_of(" \n", at) + 1, at + 2, text.find_first_of(" \n", at + 2)});
  }
  const Field field = OneOf(fields, random.Fork(0));
  if (random.Below(0, 3) == 0) return text.erase(field.name, field.end - field.name);
  const auto is_quoted = [&](const Field& some) { return text[some.value] == '"'; };
  const bool quoted = is_quoted(field);
  std::erase_if(fields, [&](const Field& some) { return is_quoted(some) != quoted; });
  const Field other = OneOf(fields, random.Fork(1));
  const std::string value = text.substr(other.value, other.end - other.value);
  return text.replace(field.value, field.end - field.value, value);
}

class DamagedJob : public testing::Test {
 protected:
  DamagedJob() { std::filesystem::current_path(job_.path()); }
  ~DamagedJob() override { std::filesystem::current_path(start_); }

  // Tests, and trains two iterations. Returns the refusal, or "".
  std::string Run(const api::SolverOptions& options = {}) const {
    try {
      api::Solver(session_, "solver.prototxt", options).Step(2);
    } catch (const api::Error& error) {
      return error.what();
    }
    return "";
  }

  // `damage` spoils the job in the way of a seed. Some of the runs must pass, and some be refused.
  void ExpectEachEndsWell(int seeds, const std::function<api::SolverOptions(int)>& damage) const {
    std::set<bool> outcomes;
    for (int seed = 0; seed < seeds; ++seed) {
      SCOPED_TRACE(seed);
      const std::string refusal = Run(damage(seed));
      outcomes.insert(refusal.empty());
      if (refusal.empty()) continue;
      EXPECT_THAT(refusal, AllOf(HasSubstr("\n  fix: "), Not(HasSubstr("out of memory"))));
    }
    EXPECT_EQ(outcomes.size(), 2);
  }

  void WriteSnapshots() const {
    for (const char* format : {"BINARYPROTO", "HDF5"}) {
      job_.Train("old", fmt::format("max_iter: 2 snapshot_format: {}", format));
    }
  }

  const std::filesystem::path start_ = std::filesystem::current_path();
  const TinyJob job_;
  const api::Session session_{{.threads = 1, .logging = api::Logging::kWarnings}};
};

TEST_F(DamagedJob, WithAnEditedNet) {
  const std::string sound = job_.Read("net.prototxt");
  ExpectEachEndsWell(300, [&](int seed) {
    std::string net = sound;
    for (int i = 0; i <= seed % 2; ++i) net = WithOtherValue(net, RandomStream(seed).Fork(i));
    job_.Write("net.prototxt", seed % 10 == 0 ? Mutant(sound, seed) : net);
    return api::SolverOptions{};
  });
}

// Two fields of numbers or truth values, with awkward values.
std::string AwkwardSolverFields(RandomStream random) {
  using Field = google::protobuf::FieldDescriptor;
  constexpr const char* kIntegers[] = {"0", "1", "2", "-1", "-2147483648", "2147483647"};
  constexpr const char* kFloats[] = {"0", "1", "-1", "0.5", "1e-42", "3e38", "nan", "inf"};
  constexpr const char* kTruths[] = {"false", "true"};
  const auto* type = caffe::SolverParameter::descriptor();
  std::string text;
  for (int draw = 0, count = 0; count < 2; ++draw) {
    const Field* field = type->field(static_cast<int>(random.Below(draw, type->field_count())));
    std::string_view value;
    if (field->type() == Field::TYPE_INT32) value = OneOf(kIntegers, random.Fork(draw));
    if (field->type() == Field::TYPE_FLOAT) value = OneOf(kFloats, random.Fork(draw));
    if (field->type() == Field::TYPE_BOOL) value = OneOf(kTruths, random.Fork(draw));
    const bool asks_for_hours =
        value == "2147483647" && (field->name() == "iter_size" || field->name() == "test_iter");
    if (value.empty() || asks_for_hours) continue;
    text += fmt::format(" {}: {}", field->name(), value);
    ++count;
  }
  return text;
}

constexpr const char* kSchedules[] = {
    "lr_policy: 'step' gamma: 0.5 stepsize: 1",
    "lr_policy: 'multistep' gamma: 0.5 stepvalue: [1, 3]",
    "lr_policy: 'inv' gamma: 0.5 power: 1 warmup_iter: 1",
    "lr_policy: 'poly' power: 2 rampup_interval: 1",
    "lr_policy: 'sigmoid' gamma: 0.5 stepsize: 1",
    "lr_policy: 'exp' gamma: 0.5",
    "lr_policy: 'cosine'",
};

TEST_F(DamagedJob, WithAwkwardSolverSettings) {
  constexpr const char* kTypes[] = {"SGD", "Nesterov", "AdaDelta", "Adam", "AdamW", "LAMB", "Muon"};
  ExpectEachEndsWell(300, [&](int seed) {
    const RandomStream random(seed);
    job_.Write("solver.prototxt",
               fmt::format("net: 'net.prototxt' type: '{}' base_lr: 0.02 momentum: 0.9 max_iter: 6 "
                           "display: 1 test_iter: 1 test_interval: 1 random_seed: 7 {}",
                           OneOf(kTypes, random.Fork(0)), OneOf(kSchedules, random.Fork(1))));
    return api::SolverOptions{.overrides = AwkwardSolverFields(random.Fork(2))};
  });
}

TEST_F(DamagedJob, WithDamagedWeightsStatesOrMeans) {
  job_.Edit("net.prototxt", "mean_value: 128", "mean_file: 'mean'");
  WriteBlobFile("mean", {{1, 3, 8, 8}, std::vector<float>(192, 128)});
  WriteSnapshots();
  const std::pair<const char*, api::SolverOptions> cases[] = {
      {"old_iter_2.caffemodel", {.weights = {"old_iter_2.caffemodel"}}},
      {"old_iter_2.caffemodel.h5", {.weights = {"old_iter_2.caffemodel.h5"}}},
      {"old_iter_2.solverstate", {.snapshot = "old_iter_2.solverstate"}},
      {"old_iter_2.solverstate.h5", {.snapshot = "old_iter_2.solverstate.h5"}},
      {"mean", {}},
  };
  for (const auto& row : cases) {
    SCOPED_TRACE(row.first);
    const std::string whole = job_.Read(row.first);
    const std::string sound = SealOf(whole) ? Unsealed(whole) : whole;
    ExpectEachEndsWell(120, [&](int seed) {
      // Shapes and counts come first, and random places would mostly hit values.
      const size_t head = seed % 2 == 0 ? sound.size() : 64;
      job_.Write(row.first, Mutant(sound.substr(0, head), seed) + sound.substr(head));
      return row.second;
    });
    job_.Write(row.first, whole);
  }
}

TEST_F(DamagedJob, WithAwkwardCountsInItsState) {
  constexpr int64_t kCounts[] = {0, 1, 5, -1, 1000, INT32_MAX - 2, int64_t{1} << 62, INT64_MAX};
  job_.Train("old", "max_iter: 2");
  const SolverState sound = ReadSolverState("old_iter_2.solverstate");
  ExpectEachEndsWell(150, [&](int seed) {
    const RandomStream random(seed);
    const int64_t count = OneOf(kCounts, random.Fork(0));
    SolverState state = sound;
    NetProgress& progress = state.progress[random.Below(0, state.progress.size())];
    if (seed % 5 == 0) state.iteration = static_cast<int>(count);
    if (seed % 5 == 1) state.current_step = static_cast<int>(count);
    if (seed % 5 == 2) progress.shards = count;
    if (seed % 5 == 3) progress.records["data"] = count;
    if (seed % 5 == 4) state.progress.resize(seed % 4);
    SaveState(job_.Path("state"), state);
    return api::SolverOptions{.snapshot = "state", .overrides = OneOf(kSchedules, random.Fork(1))};
  });
}

TEST_F(DamagedJob, WithWeightsCutAtAnyLength) {
  job_.Write("net.prototxt", R"(name: "two"
    layer { name: "x" type: "DummyData" top: "x" dummy_data_param { shape { dim: [1, 1] } } }
    layer { name: "a" type: "Bias" bottom: "x" top: "a" }
    layer { name: "b" type: "Bias" bottom: "a" top: "b" loss_weight: 1 })");
  job_.Train("old", "max_iter: 1");
  const std::string whole = Unsealed(job_.Read("old_iter_1.caffemodel"));
  caffe::NetParameter first_two;
  ASSERT_TRUE(first_two.ParseFromString(whole));
  first_two.mutable_layer()->RemoveLast();
  for (size_t size = 0; size < whole.size(); ++size) {
    job_.Write("cut", whole.substr(0, size));
    const std::string refusal = Run({.weights = {"cut"}});
    if (size == first_two.ByteSizeLong()) {
      EXPECT_EQ(refusal, "");
    } else {
      EXPECT_THAT(refusal, AllOf(StartsWith("cut: error: "),
                                 testing::AnyOf(HasSubstr(fmt::format("has {} bytes", size)),
                                                HasSubstr("none of its layers"))));
    }
  }
}

}  // namespace
}  // namespace doppio::test

// HDF5 leaks on its own way out of a damaged file.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" const char* __lsan_default_suppressions() { return "leak:libhdf5"; }
