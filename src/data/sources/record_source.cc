#include "data/sources/record_source.h"

#include <glog/logging.h>

#include <optional>
#include <utility>

#include "caffe.pb.h"
#include "data/sources/datum_source.h"
#include "data/sources/hdf5_source.h"
#include "data/sources/list_source.h"
#include "data/sources/window_source.h"

namespace doppio {

BatchMemory::BatchMemory(std::vector<Field> its_fields, int64_t batch_size)
    : fields(std::move(its_fields)) {
  for (const Field& field : fields) {
    buffers.emplace_back(Shape{batch_size, field.shape.Count(), field.element_bytes()}.Count());
  }
}

void BatchMemory::Reshape(const Shape& shape) {
  fields[0].shape = shape;
  const int64_t bytes = shape.Count() * fields[0].element_bytes();
  if (buffers[0].size() < bytes) buffers[0] = Buffer(bytes);
}

Sampler SourceOptions::SamplerFor(int64_t records) const {
  return {records, shuffle ? std::optional(RandomStream(seed).Fork("shuffle")) : std::nullopt};
}

Error SourceOptions::Fault(const Error& error) const {
  return error.where().empty() ? layer.Fault(error.cause(), error.fix()) : layer.Fault(error);
}

RecordSource::Work WorkFor(const SourceOptions& options, std::span<const Sample> samples,
                           std::function<void(const Sample&)> write) {
  return [&options, kept = std::vector(samples.begin(), samples.end()), write = std::move(write)] {
    try {
      for (const Sample& sample : kept) write(sample);
    } catch (const Error& error) {
      throw options.Fault(error);
    }
  };
}

std::unique_ptr<RecordSource> OpenSource(const SourceOptions& options) {
  const std::string& type = options.settings.type();
  if (type == "Data") return OpenDatumSource(options);
  try {
    if (type == "ImageData") return OpenListSource(options);
    if (type == "HDF5Data") return OpenHdf5Source(options);
    CHECK_EQ(type, "WindowData");
    return OpenWindowSource(options);
  } catch (const Error& error) {
    throw options.Fault(error);  // A store's errors name the layer already.
  }
}

}  // namespace doppio
