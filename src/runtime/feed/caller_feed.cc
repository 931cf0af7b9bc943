#include "runtime/feed/caller_feed.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"
#include "format/prototxt/layer_types.h"

namespace doppio {

namespace {

Error NoSuch(const NetDefinition& net, const char* kind, const std::string& name,
             const std::vector<std::string>& names) {
  return {net.origin.Where(),
          fmt::format("the {} net has no {} \"{}\"", caffe::Phase_Name(net.net.state().phase()),
                      kind, name),
          names.empty()
              ? "add one to the net's file"
              : SuggestWord(name, names, fmt::format("use one of {}", fmt::join(names, ", ")))};
}

// A batch of the records in `all`, from the value `begin` on and wrapping round.
Tensor BatchOfRecords(std::span<const float> all, size_t begin, const Shape& shape) {
  const auto count = static_cast<size_t>(shape.Count());
  if (begin + count <= all.size()) return Tensor::Of(shape, all.subspan(begin, count));
  std::vector<float> batch(count);
  for (size_t i = 0; i < count; ++i) batch[i] = all[(begin + i) % all.size()];
  return Tensor::Of(shape, batch);
}

}  // namespace

CallerFeed::CallerFeed(const NetDefinition& definition, const NetOutline& outline,
                       const NetProgress& progress)
    : definition_(definition), progress_(progress) {
  const Graph& graph = outline.net.graph;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const auto& [kind, name, value] = graph.inputs[i];
    if (kind != Graph::Input::Kind::kBlob) continue;
    blobs_[name] = {graph.shape(value), graph.shape(value)};
    const int index = outline.input_layers[i];
    const caffe::LayerParameter& layer = definition.net.layer(index);
    const int top = static_cast<int>(std::ranges::find(layer.top(), name) - layer.top().begin());
    if (HasFlag(layer.type(), LayerFlags::kCallerFills)) {
      blob_names_.push_back(name);
      filled_.insert({index, top});
    } else if (HasFlag(layer.type(), LayerFlags::kMakesUpData)) {
      const auto& fillers = layer.dummy_data_param().data_filler();
      if (!fillers.empty()) blobs_[name].constant = fillers[fillers.size() == 1 ? 0 : top].value();
      filled_.insert({index, top});
    } else if (top == 0) {
      sources_.push_back({index, graph.layers[index], layer.top(0), layer.top(1)});
    }
  }
}

const Shape& CallerFeed::ShapeOf(const std::string& blob) const {
  if (std::ranges::count(blob_names_, blob) == 0)
    throw NoSuch(definition_, "input", blob, blob_names_);
  return CurrentShape(blob);
}

void CallerFeed::SetBlob(const std::string& blob, Tensor values) {
  blobs_.at(blob).shape = values.spec.shape;
  blobs_.at(blob).values = std::move(values);
}

void CallerFeed::SetRecords(const std::string& layer, std::span<const float> records,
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
    source.serial = progress_.shards;
    source.record = 0;
  }
  source.records = records;
  source.labels = labels;
}

void CallerFeed::SetBatchSize(const std::string& layer, int64_t batch_size) {
  MemorySource& source = SourceNamed(layer);
  if (batch_size < 1) {
    throw source.origin.Fault(fmt::format("it is given a batch size of {}", batch_size),
                              "make it at least 1");
  }
  const int64_t serial = progress_.shards;
  const int64_t record = source.labels.empty() ? 0 : FirstRecordOf(source, serial);
  for (const std::string& top : {source.records_top, source.labels_top}) {
    blobs_.at(top).shape = CurrentShape(top).With(0, batch_size);
  }
  if (source.labels.empty()) return;
  source.serial = serial;
  source.record = record;
}

void CallerFeed::RequireRecords(LayerRange layers) const {
  for (const MemorySource& source : sources_) {
    if (!source.labels.empty() || !layers.Contains(source.layer)) continue;
    throw source.origin.Fault(fmt::format("in the {} net, it has been given no records",
                                          caffe::Phase_Name(definition_.net.state().phase())),
                              "first call set_input_arrays on that net, or in C++ SetMemoryData");
  }
}

void CallerFeed::RefuseMemoryData() const {
  if (sources_.empty()) return;
  throw sources_[0].origin.Fault(
      "only a program can give it its records, and here nothing does",
      "feed it through the C++ library (doppio/net.h), or use a Data or HDF5Data layer");
}

std::map<std::string, Shape> CallerFeed::changed_shapes() const {
  std::map<std::string, Shape> shapes;
  for (const auto& [top, blob] : blobs_) {
    if (blob.shape != blob.written_shape) shapes[top] = blob.shape;
  }
  return shapes;
}

void CallerFeed::Next(LayerRange layers, int64_t serial) {
  for (const MemorySource& source : sources_) {
    if (source.labels.empty() || !layers.Contains(source.layer)) continue;
    Blob& records = blobs_.at(source.records_top);
    Blob& labels = blobs_.at(source.labels_top);
    const int64_t first = FirstRecordOf(source, serial);
    records.values =
        BatchOfRecords(source.records, first * records.shape.CountFrom(1), records.shape);
    labels.values = BatchOfRecords(source.labels, first, labels.shape);
  }
}

const Tensor& CallerFeed::ValuesOf(const std::string& top) {
  Blob& blob = blobs_.at(top);
  if (!blob.values.owner) {
    blob.values = Tensor::Of(blob.shape, std::vector<float>(blob.shape.Count(), blob.constant));
  }
  return blob.values;
}

void CallerFeed::EndStep(LayerRange layers, int64_t shards) {
  for (MemorySource& source : sources_) {
    if (!layers.Contains(source.layer)) source.serial += shards;
  }
}

CallerFeed::MemorySource& CallerFeed::SourceNamed(const std::string& layer) {
  std::vector<std::string> names;
  for (MemorySource& source : sources_) {
    if (source.origin.name == layer) return source;
    names.push_back(source.origin.name);
  }
  throw NoSuch(definition_, "MemoryData layer", layer, names);
}

int64_t CallerFeed::FirstRecordOf(const MemorySource& source, int64_t serial) const {
  const int64_t batch_size = CurrentShape(source.records_top)[0];
  return (source.record + (serial - source.serial) * batch_size) % std::ssize(source.labels);
}

}  // namespace doppio
