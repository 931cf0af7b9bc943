#include "fed_layer.h"

#include "format/io/hdf5_writer.h"
#include "support/expect_error.h"
#include "support/parse_net.h"

namespace doppio::test {

FedLayer::FedLayer(const std::string& text, const FedOptions& options) {
  caffe::NetState state;
  state.set_phase(options.training ? caffe::TRAIN : caffe::TEST);
  definition_ = SelectLayers(ParseNet(text, "net.prototxt"), state);
  const auto open = [&](const DataSource& source) {
    source_ = source;
    feed_ = std::make_unique<BatchFeed>(
        OpenSource({source.layer, source.path, *source.settings, source.shuffle, options.seed,
                    RandomStream(options.seed), source.mean}),
        FeedOptions{source.layer, source.batch_size, source.prefetch, options.threads});
    RecordLayout layout;
    for (const Field& field : feed_->source().traits().fields)
      layout.fields.push_back({field.shape});
    return layout;
  };
  ParameterTable parameters;
  BuildNet(definition_, parameters, {.open_source = open});
}

DataSurvey FedLayer::Survey() {
  DataSurvey survey;
  survey.Add(source_, feed_->source());
  return survey;
}

void FedLayer::Start(const FeedSchedule& schedule) {
  feed_->Start(schedule);
  started_ = true;
}

std::vector<std::vector<float>> FedLayer::Next() {
  if (!started_) Start({});
  const BatchMemory& batch = feed_->Next();
  std::vector<std::vector<float>> fields;
  for (const Field& field : batch.fields) {
    const int64_t count = source_.batch_size * field.shape.Count();
    const auto* bytes = reinterpret_cast<const uint8_t*>(batch.buffers[fields.size()].data());
    const auto* floats = reinterpret_cast<const float*>(bytes);
    fields.push_back(field.is_float ? std::vector<float>(floats, floats + count)
                                    : std::vector<float>(bytes, bytes + count));
  }
  return fields;
}

std::string FeedError(const std::string& text, int batches) {
  return ErrorOf([&] {
    FedLayer layer(text, {.threads = 2});
    for (int i = 0; i < batches; ++i) layer.Next();
  });
}

void WriteHdf5File(const std::string& path,
                   const std::vector<std::pair<std::string, StoredBlob>>& datasets) {
  Hdf5Writer writer(path);
  for (const auto& [name, blob] : datasets) writer.AddFloats(name, blob.shape, blob.data);
  writer.Save();
}

}  // namespace doppio::test
