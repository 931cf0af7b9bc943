#include "train/net_inputs.h"

namespace doppio {

Deal Deal::For(int64_t shards, int rank, int ranks) {
  const int64_t first = CeilDiv(shards * rank, ranks);
  return {shards, first, CeilDiv(shards * (rank + 1), ranks) - first};
}

DataSurvey NetInputs::Survey() { return {}; }

RecordLayout NetInputs::Open(const DataSource& source) {
  if (source.layer.type != "Data") throw source.layer.Fault("it cannot be fed yet", "use Data");
  if (!sources_.contains(source.name)) {
    // Not keyed by the layer: two stores of images and targets must be shuffled alike.
    const RandomStream order = RandomStream(job_.seed).Fork("shuffle");
    const std::string path = SourceForRank(source.path, job_.team.rank(), job_.team.size());
    auto feed = std::make_unique<BatchFeed>(
        FeedOptions{source.layer, path, source.batch_size, source.shuffle, order, source.prefetch});
    sources_[source.name] = {std::move(feed), source.batch_size, IsPerRankSource(source.path)};
    progress_.records[source.name] = 0;
    if (!batch_size_) batch_size_ = source.batch_size;
  }
  return {.fields = {{sources_.at(source.name).feed->record_shape(), DataType::kByte}, {}}};
}

void NetInputs::Restore(const NetProgress& progress) {
  progress_.shards = progress.shards;
  for (auto& [name, records] : progress_.records) {
    if (const auto found = progress.records.find(name); found != progress.records.end()) {
      records = found->second;
    }
  }
}

void NetInputs::BeginStep(const Deal& deal) {
  if (deal.shards == scheduled_shards_) return;
  for (auto& [name, source] : sources_) {
    const int64_t records = progress_.records.at(name);
    if (!source.per_rank) {
      source.feed->Start({records, deal.shards, deal.first, deal.count});
    } else if (scheduled_shards_ == 0) {
      // A rank reads its own store straight through, and has had its share of what was consumed.
      source.feed->Start({.position = records / deal.shards * deal.count});
    }
  }
  scheduled_shards_ = deal.shards;
}

std::span<const void* const> NetInputs::Next(const Graph& graph) {
  using Kind = Graph::Input::Kind;
  for (auto& [name, source] : sources_) source.batch = source.feed->Next();
  for (const Graph::Input& input : graph.inputs) {
    const int64_t bytes = graph.spec(input.value).bytes();
    if (input.kind == Kind::kBlob && zeros_.size() < bytes) zeros_ = Buffer(bytes);
  }
  addresses_.clear();
  for (const Graph::Input& input : graph.inputs) {
    if (input.kind == Kind::kBlob) {
      addresses_.push_back(zeros_.data());
    } else if (input.kind == Kind::kRecords) {
      addresses_.push_back(sources_.at(input.name).batch.pixels);
    } else {
      addresses_.push_back(sources_.at(input.name.substr(0, input.name.rfind('/'))).batch.labels);
    }
  }
  return addresses_;
}

void NetInputs::EndStep(const Deal& deal) {
  progress_.shards += deal.shards;
  for (const auto& [name, source] : sources_) {
    progress_.records.at(name) += deal.shards * source.batch_size;
  }
}

}  // namespace doppio
