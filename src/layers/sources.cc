// The layers that have no bottom and read no store.

#include "graph/ops/sources.h"

#include "layers/fillers.h"

namespace doppio {
namespace {

// Which entry of a list serves a top, where one entry may serve them all.
int EntryFor(const LayerBuilder& b, const char* field, int entries, int tops, int top) {
  if (entries != 1 && entries != tops) {
    throw b.ErrorAt(field,
                    fmt::format("it has {} `{}` entries for {} top(s)", entries, field, tops),
                    "give one, or one for each top");
  }
  return entries == 1 ? 0 : top;
}

// Makes a top that the caller fills, with the shape that the caller has given it, if any.
template <typename WrittenShape>
void SetTopOfCaller(const caffe::LayerParameter& layer, LayerBuilder& b, int top,
                    WrittenShape written_shape) {
  const auto given = b.options().input_shapes.find(layer.top(top));
  caffe::BlobShape shape;
  const bool is_given = given != b.options().input_shapes.end();
  if (is_given) shape.mutable_dim()->Add(given->second.dims().begin(), given->second.dims().end());
  b.SetTop(top, b.Input(Graph::Input::Kind::kBlob, layer.top(top),
                        {is_given ? b.ShapeFrom("shape", shape) : written_shape()}));
}

// Input: blobs that the caller fills; they start as zeros.
void BuildInput(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::InputParameter& p = layer.input_param();
  b.ExpectBlobs(0, {1, LayerBuilder::kAny});
  for (int i = 0; i < layer.top_size(); ++i) {
    SetTopOfCaller(layer, b, i, [&] {
      return b.ShapeFrom("shape",
                         p.shape(EntryFor(b, "shape", p.shape_size(), layer.top_size(), i)));
    });
  }
}
DOPPIO_REGISTER_LAYER_AS(Input, kCallerFills, "input_param");

// MemoryData: batches of the caller's records, and their labels.
void BuildMemoryData(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::MemoryDataParameter& p = layer.memory_data_param();
  b.ExpectBlobs(0, 2);
  const auto extent = [&](const char* field, uint32_t value) -> int64_t {
    if (value > 0) return value;
    throw b.ErrorAt(field, fmt::format("{} is missing or 0", field),
                    "set batch_size, channels, height and width");
  };
  Shape shape{extent("batch_size", p.batch_size()), extent("channels", p.channels()),
              extent("height", p.height()), extent("width", p.width())};
  const auto given = b.options().input_shapes.find(layer.top(0));
  if (given != b.options().input_shapes.end()) shape = given->second;
  if (shape.rank() == 0) throw b.ErrorAt("top", "its shape is given no axes", "give at least one");
  b.SetTop(0, b.Input(Graph::Input::Kind::kBlob, layer.top(0), {shape}));
  b.SetTop(1, b.Input(Graph::Input::Kind::kBlob, layer.top(1), {{shape[0], 1, 1, 1}}));
}
DOPPIO_REGISTER_LAYER(MemoryData, "memory_data_param");

// Parameter: its one blob, which starts as zeros.
void BuildParameter(const caffe::LayerParameter& layer, LayerBuilder& b) {
  b.ExpectBlobs(0, 1);
  b.SetTop(0, b.Learnable(b.ShapeFrom("shape", layer.parameter_param().shape()), {}));
}
DOPPIO_REGISTER_LAYER_AS(Parameter, kGivesParameter, "parameter_param");

Shape DummyShape(const caffe::DummyDataParameter& p, const LayerBuilder& b, int tops, int top) {
  if (p.num_size() + p.channels_size() + p.height_size() + p.width_size() == 0) {
    return b.ShapeFrom("shape", p.shape(EntryFor(b, "shape", p.shape_size(), tops, top)));
  }
  if (p.shape_size() > 0) {
    throw b.ErrorAt("shape", "it has both shape and num, channels, height or width", "keep shape");
  }
  caffe::BlobShape shape;
  shape.add_dim(p.num(EntryFor(b, "num", p.num_size(), tops, top)));
  shape.add_dim(p.channels(EntryFor(b, "channels", p.channels_size(), tops, top)));
  shape.add_dim(p.height(EntryFor(b, "height", p.height_size(), tops, top)));
  shape.add_dim(p.width(EntryFor(b, "width", p.width_size(), tops, top)));
  return b.ShapeFrom("num", shape);
}

// DummyData: blobs that fillers draw anew for each batch. Caffe fills a constant one only once, so
// programs use it as an input.
void BuildDummyData(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::DummyDataParameter& p = layer.dummy_data_param();
  b.ExpectBlobs(0, {1, LayerBuilder::kAny});
  const int tops = layer.top_size();
  for (int i = 0; i < tops; ++i) {
    const Shape shape = DummyShape(p, b, tops, i);
    ops::Fill op{.stream = fmt::format("{}/{}", b.unique_name(), i)};
    bool is_constant = true;
    if (p.data_filler_size() > 0) {
      const int entry = EntryFor(b, "data_filler", p.data_filler_size(), tops, i);
      op.filler = MakeFiller(b, "data_filler", p.data_filler(entry), shape);
      is_constant = p.data_filler(entry).type() == "constant";
    }
    if (is_constant && b.options().has_caller) {
      SetTopOfCaller(layer, b, i, [&]() -> const Shape& { return shape; });
    } else {
      b.SetTop(i, b.Emit(op, {}, shape));
    }
  }
}
DOPPIO_REGISTER_LAYER_AS(DummyData, kMakesUpData, "dummy_data_param");

}  // namespace
}  // namespace doppio
