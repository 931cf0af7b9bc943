#include "infer/feature_sinks.h"

#include <fmt/core.h>

#include <span>

#include "data/stores/datum.h"
#include "data/stores/store_writer.h"
#include "format/io/npy_writer.h"

namespace doppio {
namespace {

class DatumSink final : public FeatureSink {
 public:
  DatumSink(const std::string& path, Backend backend) : writer_(path, backend) {}

  void Append(const StoredBlob& batch) override {
    // A Datum has three axes: as in Caffe, missing ones are 1. Further ones go into the width.
    const Shape padded = batch.shape.Append({1, 1, 1});
    const Shape datum{padded[1], padded[2], padded.CountFrom(3)};
    for (int64_t i = 0; i < padded[0]; ++i) {
      const auto values = std::span(batch.data).subspan(i * datum.Count(), datum.Count());
      writer_.Append(fmt::format("{:010}", samples_++), SerializeFloatDatum(datum, values, 0));
    }
  }
  void Close() override { writer_.Close(); }
  void Finish() override { writer_.Finish(); }

 private:
  StoreWriter writer_;
  int64_t samples_ = 0;
};

class NpySink final : public FeatureSink {
 public:
  NpySink(const std::string& path, const Shape& sample) : writer_(path, sample) {}

  void Append(const StoredBlob& batch) override { writer_.Append(batch.data); }
  void Close() override { writer_.Close(); }
  void Finish() override { writer_.Finish(); }

 private:
  NpyWriter writer_;
};

}  // namespace

std::unique_ptr<FeatureSink> MakeFeatureSink(const std::string& path,
                                             std::optional<Backend> backend, const Shape& sample) {
  if (backend) return std::make_unique<DatumSink>(path, *backend);
  return std::make_unique<NpySink>(path, sample);
}

}  // namespace doppio
