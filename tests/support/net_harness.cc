#include "support/net_harness.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "format/prototxt/net_definition.h"
#include "graph/ops/sources.h"
#include "plan/passes.h"
#include "support/parse_net.h"

namespace doppio::test {
namespace {

using InputKind = Graph::Input::Kind;
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

Plan CompileFor(const BuiltNet& net, const ParameterTable& parameters, const Device& device,
                bool optimize, const NetOptions& options) {
  return Compile(net.graph, parameters, device.target(),
                 {options.backward, options.adds_shards, optimize, options.bucket_bytes});
}

// A device's Programs share one arena, so this Plan reaches all that another of that size uses.
Plan FillArenaWithNan(int64_t bytes, const Target& target) {
  Plan plan;
  plan.graph.Emit({ops::Fill{.filler = {.offset = kNan}}}, {.shape = {bytes / 4}});
  PlaceInArena(plan, target, /*in_place=*/false);
  return plan;
}

std::string NameOf(const Parameter& parameter) {
  return fmt::format("{}:{}", parameter.layer, parameter.position);
}

Floats RandomParameter(const Parameter& parameter, const std::string& type, RandomStream random) {
  Floats values = RandomFloats(parameter.shape.Count(), random);
  const bool is_matrix = type == "Convolution" || type == "InnerProduct";
  const float scale = std::sqrt(3 / static_cast<float>(parameter.shape.CountFrom(1)));
  for (float& value : values) {
    if (type == "BatchNorm") value = 1 + value / 2;  // Variances and weights are positive.
    if (is_matrix && parameter.position == 0) value *= scale;
  }
  return values;
}

}  // namespace

std::function<RecordLayout(const DataSource&)> StandInSources(const Shape& record, DataType type) {
  return [=](const DataSource& source) {
    RecordLayout layout{.fields = {{record, type}}};
    layout.fields.resize(source.settings->top_size());
    return layout;
  };
}

BuiltNet BuildText(const std::string& text, ParameterTable& parameters, const NetOptions& options) {
  caffe::NetState state;
  state.set_phase(options.training ? caffe::TRAIN : caffe::TEST);
  return BuildNet(SelectLayers(ParseNet(text, "net.prototxt"), state), parameters,
                  {.open_source = StandInSources(options.record, options.record_type),
                   .input_shapes = options.input_shapes,
                   .keep = options.keep});
}

Plan CompileText(const std::string& text, const DeviceConfig& config, const NetOptions& options) {
  ParameterTable parameters;
  const BuiltNet net = BuildText(text, parameters, options);
  return CompileFor(net, parameters, *config.make(), config.optimize, options);
}

Floats RandomFloats(int64_t count, RandomStream random) {
  Floats values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = 2 * random.Uniform(i) - 1;
  return values;
}

TestNet::TestNet(const std::string& text, const DeviceConfig& config, const NetOptions& options)
    : device_(config.make()),
      net_(BuildText(text, parameters_, options)),
      plan_(CompileFor(net_, parameters_, *device_, config.optimize, options)),
      poison_plan_(FillArenaWithNan(plan_.arena_bytes, device_->target())) {
  for (const Space space : {Space::kParameters, Space::kGradients, Space::kShardSums}) {
    device_->Allocate(space, parameters_.floats());
  }
  device_->Allocate(Space::kHistory, 2 * parameters_.floats());
  program_ = device_->Load(plan_);
  poison_ = device_->Load(poison_plan_);
  for (int i = 0; i < parameters_.size(); ++i) {
    ranges_[NameOf(parameters_[i])] = parameters_[i].range;
  }
  Randomize(1);
}

void TestNet::Randomize(uint64_t seed) {
  const RandomStream random(seed);
  for (int i = 0; i < parameters_.size(); ++i) {
    const Parameter& parameter = parameters_[i];
    const auto layer = std::ranges::find(net_.graph.layers, parameter.layer, &LayerOrigin::name);
    Set(NameOf(parameter), RandomParameter(parameter, layer->type, random.Fork(i)));
  }
  for (const Graph::Input& input : plan_.graph.inputs) {
    Floats& values = inputs_[input.name];
    values = RandomFloats(plan_.graph.spec(input.value).count(), random.Fork(input.name));
    if (input.kind == InputKind::kBlob && input.name != "label") continue;
    const float choices = input.kind == InputKind::kRecords ? 256 : 3;
    for (float& value : values) value = std::floor((value + 1) / 2 * choices);
  }
}

Floats TestNet::Get(const std::string& name) const {
  return inputs_.contains(name) ? inputs_.at(name) : Read(Space::kParameters, RangeOf(name));
}

void TestNet::Set(const std::string& name, const Floats& values) {
  if (inputs_.contains(name)) {
    CHECK_EQ(values.size(), inputs_[name].size()) << name;
    inputs_[name] = values;
  } else {
    Write(Space::kParameters, RangeOf(name), values);
  }
}

void TestNet::Poison() {
  poison_->Run({}, {}, nullptr);
  for (const Contribution& contribution : plan_.contributions) {
    Write(Space::kGradients, contribution.range, Floats(contribution.range.count, kNan));
  }
}

RunResult TestNet::Run(const StepState& state) {
  std::vector<std::vector<uint8_t>> records;
  std::vector<const void*> addresses;
  for (const Graph::Input& input : plan_.graph.inputs) {
    const Floats& values = inputs_.at(input.name);
    if (plan_.graph.spec(input.value).type == DataType::kByte) {
      addresses.push_back(records.emplace_back(values.begin(), values.end()).data());
    } else {
      addresses.push_back(values.data());
    }
  }
  Poison();
  program_->Run(state, addresses, nullptr);

  RunResult result{.loss = program_->Read(plan_.loss)[0]};
  for (const Graph::Blob& blob : plan_.graph.results) {
    (blob.is_gradient ? result.gradients : result.outputs)[blob.name] = program_->Read(blob.value);
  }
  for (const auto& [name, range] : ranges_) {
    const auto found = std::ranges::find(plan_.contributions, range, &Contribution::range);
    if (found != plan_.contributions.end() && found->kind == Contribution::Kind::kGradient) {
      result.gradients[name] = Read(Space::kGradients, range);
    }
  }
  return result;
}

float TestNet::Update(const UpdateRule& rule, const StepState& state) {
  const Plan plan = CompileUpdate(plan_.contributions, parameters_,
                                  SolverSpec{rule, parameters_.size()}, device_->target());
  const std::unique_ptr<Program> program = device_->Load(plan);
  poison_->Run({}, {}, nullptr);
  program->Run(state, {}, nullptr);
  return program->Read(plan.graph.results[0].value)[0];
}

Floats TestNet::Read(Space space, Range range) const { return device_->Read(space, range); }

void TestNet::Write(Space space, Range range, std::span<const float> values) {
  CHECK_EQ(std::ssize(values), range.count);
  device_->Write(space, range.begin, values);
}

Shape TestNet::ShapeOf(const std::string& output) const {
  const auto found = std::ranges::find(plan_.graph.results, output, &Graph::Blob::name);
  CHECK(found != plan_.graph.results.end()) << output;
  return plan_.graph.shape(found->value);
}

}  // namespace doppio::test
