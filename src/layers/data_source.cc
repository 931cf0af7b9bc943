#include "layers/data_source.h"

namespace doppio {

DataSource DescribeSource(const caffe::LayerParameter& layer, const LayerBuilder& b,
                          const std::string& path, int64_t batch_size, std::string_view kind) {
  if (path.empty()) {
    throw b.ErrorAt("source", "source is missing", fmt::format("set it to {}", kind));
  }
  if (batch_size == 0) {
    throw b.ErrorAt("batch_size", "batch_size is missing or 0", "set it, e.g. batch_size: 64");
  }
  return {.name = b.unique_name(),
          .layer = b.OriginAt("source"),
          .layer_index = b.index(),
          .path = path,
          .batch_size = batch_size,
          .settings = &layer};
}

bool StandInForSource(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const std::map<std::string, Shape>& shapes = b.options().input_shapes;
  const auto first = shapes.find(layer.top(0));
  if (first == shapes.end()) return false;
  const Shape one_per_sample = first->second.rank() == 0 ? Shape() : first->second.Axes(0, 1);
  for (int i = 0; i < layer.top_size(); ++i) {
    const auto given = shapes.find(layer.top(i));
    const Shape& shape = given == shapes.end() ? one_per_sample : given->second;
    caffe::BlobShape dims;
    dims.mutable_dim()->Add(shape.dims().begin(), shape.dims().end());
    b.SetTop(i, b.Input(Graph::Input::Kind::kBlob, layer.top(i), {b.ShapeFrom("top", dims)}));
  }
  return true;
}

ValueId FieldInput(LayerBuilder& b, const DataSource& source, const RecordLayout& layout,
                   int field) {
  const Graph::Input input = source.InputOf(field);
  TensorSpec record = layout.fields.at(field);
  const auto own_shape = b.options().record_shapes.find(source.name);
  if (field == 0 && own_shape != b.options().record_shapes.end()) record.shape = own_shape->second;
  const int64_t samples = b.options().samples > 0 ? b.options().samples : source.batch_size;
  return b.Input(input.kind, input.name, {Shape{samples}.Append(record.shape), record.type});
}

}  // namespace doppio
