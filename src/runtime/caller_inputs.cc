#include "runtime/caller_inputs.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "base/text.h"

namespace doppio {
namespace {

bool IsMemoryData(const caffe::LayerParameter& layer) { return layer.type() == "MemoryData"; }

LayerOrigin OriginOf(const NetDefinition& definition, int index) {
  const caffe::LayerParameter& layer = definition.net.layer(index);
  return {layer.name(), layer.type(), definition.layer_origins[index].Where()};
}

Error NoSuch(const Net& net, const char* kind, const std::string& name,
             const std::vector<std::string>& names) {
  return {net.definition().origin.Where(),
          fmt::format("the {} net has no {} \"{}\"",
                      caffe::Phase_Name(net.definition().net.state().phase()), kind, name),
          names.empty()
              ? "add one to the net's file"
              : SuggestWord(name, names, fmt::format("use one of {}", fmt::join(names, ", ")))};
}

// Makes `buffer` as long as `floats`, and returns them.
std::span<float> Sized(Buffer& buffer, int64_t floats) {
  const int64_t bytes = floats * static_cast<int64_t>(sizeof(float));
  if (buffer.size() != bytes) buffer = Buffer(bytes);
  return buffer.As<float>();
}

// Fills `batch` from `all`, from `begin` on and wrapping round.
void CopyWrapping(std::span<const float> all, size_t begin, std::span<float> batch) {
  for (; !batch.empty(); begin = 0) {
    const size_t count = std::min(batch.size(), all.size() - begin);
    std::ranges::copy(all.subspan(begin, count), batch.begin());
    batch = batch.subspan(count);
  }
}

}  // namespace

void RefuseMemoryData(const Net& net) {
  const NetDefinition& definition = net.definition();
  for (int index = 0; index < definition.net.layer_size(); ++index) {
    if (!IsMemoryData(definition.net.layer(index))) continue;
    throw OriginOf(definition, index)
        .Fault("only a program can give it its records, and here nothing does",
               "feed it through the C++ library (doppio/net.h), or use a Data or HDF5Data layer");
  }
}

// Puts the caller's blobs in place of the zeros that each run is given for them.
class CallerInputs::FedProgram final : public Program {
 public:
  FedProgram(CallerInputs& inputs, const CompiledNet& net, std::unique_ptr<Program> program)
      : inputs_(inputs), net_(net), program_(std::move(program)) {}

  void Run(const StepState& state, std::span<const void* const> inputs,
           const StepObserver& after_step) override {
    addresses_.assign(inputs.begin(), inputs.end());
    inputs_.Fill(state.serial, net_.plan.graph, addresses_);
    program_->Run(state, addresses_, after_step);
    if (inputs_.observer_) inputs_.observer_(net_, &state, addresses_);
  }
  void RunIdle() override {
    program_->RunIdle();
    if (inputs_.observer_) inputs_.observer_(net_, nullptr, {});
  }
  std::vector<float> Read(ValueId value, int runs_ago) override {
    return program_->Read(value, runs_ago);
  }
  void Finish() override { program_->Finish(); }

 private:
  CallerInputs& inputs_;
  const CompiledNet& net_;
  std::unique_ptr<Program> program_;
  std::vector<const void*> addresses_;
};

CallerInputs::CallerInputs(Net& net, const Graph& graph, bool may_reshape)
    : net_(net), may_reshape_(may_reshape) {
  for (const Graph::Input& input : graph.inputs) {
    if (input.kind != Graph::Input::Kind::kBlob) continue;
    blobs_[input.name].written_shape = graph.shape(input.value);
  }
  const NetDefinition& definition = net.definition();
  for (int index = 0; index < definition.net.layer_size(); ++index) {
    const caffe::LayerParameter& layer = definition.net.layer(index);
    if (IsMemoryData(layer)) {
      sources_.push_back({OriginOf(definition, index), layer.top(0), layer.top(1)});
    } else if (layer.type() == "Input") {
      blob_names_.insert(blob_names_.end(), layer.top().begin(), layer.top().end());
    }
  }
}

const Shape& CallerInputs::ShapeOf(const std::string& blob) const {
  if (std::ranges::count(blob_names_, blob) == 0) throw NoSuch(net_, "input", blob, blob_names_);
  return CurrentShape(blob);
}

void CallerInputs::SetBlob(const std::string& blob, const Shape& shape,
                           std::span<const float> values) {
  ShapeOf(blob);
  const bool has_empty_axis = std::ranges::any_of(shape.dims(), [](int64_t n) { return n < 1; });
  if (has_empty_axis || shape.Count() != std::ssize(values)) {
    throw Error("",
                fmt::format("input \"{}\" is given {} values and the shape {}", blob, values.size(),
                            shape.ToString()),
                "give one value for each element, and make every axis at least 1");
  }
  Reshape(blob, shape);
  std::ranges::copy(values, Sized(blobs_.at(blob).values, shape.Count()).begin());
}

void CallerInputs::SetRecords(const std::string& layer, std::span<const float> records,
                              std::span<const float> labels) {
  MemorySource& source = SourceNamed(layer);
  const Shape record = CurrentShape(source.records_top).Axes(1, 4);
  if (labels.empty() || record.Append({std::ssize(labels)}).Count() != std::ssize(records)) {
    throw source.origin.Fault(
        fmt::format("it is given {} values and {} labels, but a record is {}", records.size(),
                    labels.size(), record.ToString()),
        fmt::format("give {} values and one label for each record", record.Count()));
  }
  if (!source.labels.empty()) {
    source.serial = net_.inputs().progress().shards;
    source.record = 0;
  }
  source.records = records;
  source.labels = labels;
}

void CallerInputs::SetBatchSize(const std::string& layer, int64_t batch_size) {
  MemorySource& source = SourceNamed(layer);
  if (batch_size < 1) {
    throw source.origin.Fault(fmt::format("it is given a batch size of {}", batch_size),
                              "make it at least 1");
  }
  const int64_t serial = net_.inputs().progress().shards;
  const int64_t record = source.labels.empty() ? 0 : FirstRecordOf(source, serial);
  Reshape(source.records_top, CurrentShape(source.records_top).With(0, batch_size));
  if (source.labels.empty()) return;
  source.serial = serial;
  source.record = record;
}

void CallerInputs::RequireRecords() const {
  for (const MemorySource& source : sources_) {
    if (!source.labels.empty()) continue;
    throw source.origin.Fault(fmt::format("in the {} net, it has been given no records",
                                          caffe::Phase_Name(net_.definition().net.state().phase())),
                              "call SetMemoryData on that net first");
  }
}

void CallerInputs::Serve(CompiledNet& compiled) {
  if (!served_.insert(&compiled).second) return;
  compiled.program = std::make_unique<FedProgram>(*this, compiled, std::move(compiled.program));
}

const Shape& CallerInputs::CurrentShape(const std::string& top) const {
  const auto changed = changed_shapes_.find(top);
  return changed != changed_shapes_.end() ? changed->second : blobs_.at(top).written_shape;
}

void CallerInputs::Reshape(const std::string& top, const Shape& shape) {
  const Shape& written = blobs_.at(top).written_shape;
  if (shape == written) {
    changed_shapes_.erase(top);
  } else if (may_reshape_) {
    changed_shapes_[top] = shape;
  } else {
    throw Error(net_.definition().origin.Where(),
                fmt::format("blob \"{}\" is {}, and a solver's net cannot be reshaped to {}", top,
                            written.ToString(), shape.ToString()),
                "write that shape into the net's file");
  }
}

CallerInputs::MemorySource& CallerInputs::SourceNamed(const std::string& layer) {
  std::vector<std::string> names;
  for (MemorySource& source : sources_) {
    if (source.origin.name == layer) return source;
    names.push_back(source.origin.name);
  }
  throw NoSuch(net_, "MemoryData layer", layer, names);
}

int64_t CallerInputs::FirstRecordOf(const MemorySource& source, int64_t serial) const {
  const int64_t batch_size = CurrentShape(source.records_top)[0];
  return (source.record + (serial - source.serial) * batch_size) % std::ssize(source.labels);
}

// Batches are copied, since kernels want aligned memory and a batch may wrap round.
void CallerInputs::Fill(int64_t serial, const Graph& graph, std::span<const void*> addresses) {
  RequireRecords();
  for (const MemorySource& source : sources_) {
    const Shape& batch = CurrentShape(source.records_top);
    const int64_t first = FirstRecordOf(source, serial);
    CopyWrapping(source.records, first * batch.CountFrom(1),
                 Sized(blobs_.at(source.records_top).values, batch.Count()));
    CopyWrapping(source.labels, first, Sized(blobs_.at(source.labels_top).values, batch[0]));
  }
  for (size_t i = 0; i < addresses.size(); ++i) {
    if (graph.inputs[i].kind != Graph::Input::Kind::kBlob) continue;
    const Buffer& values = blobs_.at(graph.inputs[i].name).values;
    if (values.size() > 0) addresses[i] = values.data();
  }
}

}  // namespace doppio
