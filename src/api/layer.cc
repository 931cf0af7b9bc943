#include "doppio/layer.h"

#include <fmt/core.h>

#include <map>
#include <utility>

#include "api/session_impl.h"
#include "graph/ops/host.h"
#include "layers/host_layer.h"
#include "layers/layer_builder.h"

namespace doppio::api {
namespace {

std::map<std::string, std::function<Layer(const LayerRequest&)>>& Makers() {
  static std::map<std::string, std::function<Layer(const LayerRequest&)>> makers;
  return makers;
}

std::map<std::string, std::function<std::unique_ptr<HostLayer>()>>& HostLayerMakers() {
  static std::map<std::string, std::function<std::unique_ptr<HostLayer>()>> makers;
  return makers;
}

// Calls the program's code, whose exceptions become the layer's errors.
template <typename Call>
auto InLayer(const LayerOrigin& origin, Call call) {
  try {
    return call();
  } catch (const std::exception& failure) {
    throw origin.Fault(failure.what(), "see the program that registers this type");
  }
}

ops::Host HostOpOf(const Layer& layer, const LayerOrigin& origin) {
  ops::Host op;
  op.forward = [origin, forward = layer.forward](Layer::Inputs in, Layer::Outputs out) {
    InLayer(origin, [&] { forward(in, out); });
  };
  if (!layer.backward) return op;
  op.backward = [origin, backward = layer.backward](Layer::Inputs in, Layer::Outputs out) {
    InLayer(origin, [&] { backward(in.first(out.size()), in.subspan(out.size()), out); });
  };
  return op;
}

void NoticeUnreadSettings(const caffe::LayerParameter& written, LayerBuilder& b) {
  const caffe::PythonParameter& p = written.python_param();
  if (p.has_module() || p.has_layer() || p.has_share_in_parallel()) {
    b.Notice("python_param", "a registered layer reads only its param_str");
  }
}

void BuildRegistered(const caffe::LayerParameter& written, LayerBuilder& b) {
  b.ExpectBlobs({0, LayerBuilder::kAny}, {1, LayerBuilder::kAny});
  NoticeUnreadSettings(written, b);
  LayerRequest request{written.name(),
                       written.python_param().param_str(),
                       b.training() ? Phase::kTrain : Phase::kTest,
                       {},
                       written.top_size()};
  std::vector<ValueId> inputs = b.bottoms();
  for (const ValueId bottom : inputs) request.bottom_shapes.push_back(b.shape(bottom).dims());
  const LayerOrigin origin = b.OriginAt("type");
  const Layer layer = InLayer(origin, [&] { return Makers().at(written.type())(request); });
  b.ExpectBlobs({0, LayerBuilder::kAny}, static_cast<int>(layer.top_shapes.size()));
  if (!layer.forward) throw origin.Fault("it has no forward function", "set Layer::forward");

  const auto checked = [&](const std::vector<int64_t>& dims) {
    caffe::BlobShape shape;
    shape.mutable_dim()->Add(dims.begin(), dims.end());
    return b.ShapeFrom("type", shape);
  };
  for (const auto& [shape, mean, deviation] : layer.parameters) {
    inputs.push_back(b.Learnable(checked(shape), {Filler::Kind::kGaussian, mean, deviation}));
  }
  std::vector<TensorSpec> specs;
  specs.reserve(layer.top_shapes.size());
  for (const std::vector<int64_t>& shape : layer.top_shapes) specs.push_back({checked(shape)});
  const std::vector<ValueId> tops = b.EmitMany(HostOpOf(layer, origin), inputs, specs);
  for (int i = 0; i < written.top_size(); ++i) b.SetTop(i, tops[i]);
}

void BuildRegisteredHostLayer(const caffe::LayerParameter& written, LayerBuilder& b) {
  NoticeUnreadSettings(written, b);
  BuildHostLayer(written, b, [&] {
    return InLayer(b.OriginAt("type"), [&] {
      std::unique_ptr<HostLayer> object = HostLayerMakers().at(written.type())();
      if (!object) throw std::runtime_error("its factory has made no object");
      return object;
    });
  });
}

void RequireNewType(const std::string& type) {
  if (!type.empty() && FindLayerType(type) == nullptr) return;
  throw PublicError("", fmt::format("the layer type \"{}\" is taken", type), "choose another name");
}

}  // namespace

std::vector<std::string> LayerTypes() { return LayerTypeNames(); }

void RegisterLayer(const std::string& type, std::function<Layer(const LayerRequest&)> make) {
  RequireNewType(type);
  Makers()[type] = std::move(make);
  doppio::RegisterLayer({type, BuildRegistered, {"python_param"}});
}

void RegisterHostLayer(const std::string& type, std::function<std::unique_ptr<HostLayer>()> make) {
  RequireNewType(type);
  HostLayerMakers()[type] = std::move(make);
  doppio::RegisterLayer(
      {type, BuildRegisteredHostLayer, {"python_param"}, LayerFlags::kRunsOnHost});
}

}  // namespace doppio::api
