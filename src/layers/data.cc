#include "format/stored_blob.h"
#include "layers/layer_builder.h"

namespace doppio {
namespace {

constexpr uint32_t kMaxPrefetch = 1024;

DataSource ReadSource(const caffe::DataParameter& p, const LayerBuilder& b) {
  if (p.source().empty()) {
    throw b.ErrorAt("source", "source is missing", "set it to the folder of an LMDB");
  }
  if (p.batch_size() == 0) {
    throw b.ErrorAt("batch_size", "batch_size is missing or 0", "set it, e.g. batch_size: 64");
  }
  if (p.has_backend() && p.backend() == caffe::DataParameter::LEVELDB) {
    throw b.ErrorAt("backend", "backend LEVELDB is not supported",
                    "convert the store to LMDB and set backend: LMDB");
  }
  if (p.prefetch() == 0 || p.prefetch() > kMaxPrefetch) {
    throw b.ErrorAt("prefetch", fmt::format("prefetch is {}", p.prefetch()),
                    fmt::format("set it between 1 and {}", kMaxPrefetch));
  }
  return {b.unique_name(), b.OriginAt("source"), p.source(),
          p.batch_size(),  p.shuffle(),          static_cast<int>(p.prefetch())};
}

// Caffe accepts these in a Data layer and does nothing with them.
void NoticeIdleFields(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::DataParameter& p = layer.data_param();
  const auto notice = [&](bool written, const char* field, const char* why) {
    if (written) b.Notice(field, why);
  };
  constexpr const char* kMisplaced = "as in Caffe, it counts only in transform_param";
  constexpr const char* kEncodedOnly = "as in Caffe, it counts only for encoded records";
  notice(p.has_scale(), "data_param.scale", kMisplaced);
  notice(p.has_mean_file(), "data_param.mean_file", kMisplaced);
  notice(p.has_crop_size(), "data_param.crop_size", kMisplaced);
  notice(p.has_mirror(), "data_param.mirror", kMisplaced);
  notice(p.rand_skip() != 0, "data_param.rand_skip", "Caffe ignores it too; use shuffle: true");
  notice(p.force_encoded_color(), "data_param.force_encoded_color", kEncodedOnly);
  notice(layer.transform_param().force_color(), "transform_param.force_color", kEncodedOnly);
  notice(layer.transform_param().force_gray(), "transform_param.force_gray", kEncodedOnly);
}

ValueId MeanOf(const caffe::TransformationParameter& p, LayerBuilder& b, const Shape& record) {
  if (p.has_mean_file()) {
    constexpr const char* kField = "transform_param.mean_file";
    if (p.mean_value_size() > 0) {
      throw b.ErrorAt(kField, "it has both mean_file and mean_value", "keep one of them");
    }
    StoredBlob mean;
    try {
      mean = ReadBlobFile(p.mean_file());
    } catch (const Error& error) {
      throw b.OriginAt(kField).Fault(error);
    }
    if (mean.shape != Shape{1}.Append(record) && mean.shape != record) {
      throw b.ErrorAt(kField,
                      fmt::format("mean file \"{}\" is {} but the records are {}", p.mean_file(),
                                  mean.shape.ToString(), record.ToString()),
                      "run compute_image_mean on this store, or use mean_value");
    }
    return b.Constant(record, mean.data);
  }
  std::vector<float> values(p.mean_value().begin(), p.mean_value().end());
  if (values.size() <= 1) values.assign(record[0], values.empty() ? 0.0F : float{values[0]});
  if (std::ssize(values) != record[0]) {
    throw b.ErrorAt("transform_param.mean_value",
                    fmt::format("it has {} mean_value(s) but the records are {}", values.size(),
                                record.ToString()),
                    "give one, or one for each channel");
  }
  return b.Constant({record[0]}, values);
}

// Data: batches of records from a store, and their labels.
void BuildData(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::TransformationParameter& p = layer.transform_param();
  b.ExpectBlobs(0, {1, 2});
  NoticeIdleFields(layer, b);
  const DataSource source = ReadSource(layer.data_param(), b);
  const Shape record = b.options().record_shape(source);
  const Shape batch = Shape{source.batch_size}.Append(record);

  const int64_t crop = p.crop_size();
  if (crop > record[1] || crop > record[2]) {
    throw b.ErrorAt("transform_param.crop_size",
                    fmt::format("crop_size is {} but the records are {}", crop, record.ToString()),
                    "make it no larger than their height and width");
  }
  const ValueId bytes =
      b.Input(Graph::Input::Kind::kRecords, source.name, {batch, DataType::kByte});
  const ops::Transform op{p.scale(), b.training(), p.mirror(), b.unique_name()};
  b.SetTop(0, b.Emit(op, {bytes, MeanOf(p, b, record)},
                     crop == 0 ? batch : batch.With(2, crop).With(3, crop)));
  if (layer.top_size() == 2) {
    b.SetTop(1, b.Input(Graph::Input::Kind::kLabels, source.name, {{source.batch_size}}));
  }
}
DOPPIO_REGISTER_LAYER(Data, "data_param", "transform_param");

}  // namespace
}  // namespace doppio
