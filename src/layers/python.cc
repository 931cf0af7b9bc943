#include "layers/python.h"

#include <cstring>
#include <deque>
#include <utility>

#include "layers/host_layer.h"
#include "layers/layer_builder.h"
#include "layers/python_process.h"

namespace doppio {
namespace {

PythonInterpreter& OwnInterpreter() {
  static PythonInterpreter interpreter;
  return interpreter;
}

template <typename Element>
std::string_view AsText(const std::vector<Element>& elements) {
  return {reinterpret_cast<const char*>(elements.data()), elements.size() * sizeof(Element)};
}

template <typename Element>
void FromText(const std::string& text, std::vector<Element>& elements) {
  elements.resize(text.size() / sizeof(Element));
  if (!elements.empty()) std::memcpy(elements.data(), text.data(), AsText(elements).size());
}

class PythonLayer final : public api::HostLayer {
 public:
  PythonLayer(caffe::LayerParameter layer, const LayerBuilder& b)
      : layer_(std::move(layer)),
        place_(fmt::format("{} {} {} {}", b.options().rank, b.options().ranks,
                           b.options().net_number, b.index())) {}

  void Setup(const api::HostLayerSettings& settings, api::HostBlobs& blobs) override {
    interpreter_ = OwnInterpreter() ? OwnInterpreter() : StartPythonProcess();
    const caffe::PythonParameter& p = layer_.python_param();
    const std::string numbers =
        fmt::format("{} {} {} {} {}", place_, static_cast<int>(layer_.phase()), settings.rank,
                    settings.ranks, layer_.bottom_size());
    const std::vector<float> weights(layer_.loss_weight().begin(), layer_.loss_weight().end());
    PythonRequest names = {numbers,   layer_.name(), p.module(),
                           p.layer(), p.param_str(), AsText(weights)};
    names.insert(names.end(), layer_.bottom().begin(), layer_.bottom().end());
    names.insert(names.end(), layer_.top().begin(), layer_.top().end());
    token_ = Call("open", std::move(names)).front();

    Arrays arrays = Call("setup", WithValues({}, blobs.bottoms));
    Take(arrays, blobs.tops);
    blobs.parameters.resize(arrays.size() / 2);
    Take(arrays, blobs.parameters);
  }

  void Reshape(api::HostBlobs& blobs) override {
    Arrays arrays = Call("reshape", WithValues(WithValues({}, blobs.bottoms), blobs.parameters));
    Take(arrays, blobs.tops);
  }

  void Forward(api::HostBlobs& blobs) override {
    Arrays arrays = Call("forward", {});
    for (auto* list : {&blobs.tops, &blobs.bottoms, &blobs.parameters}) Take(arrays, *list);
  }

  void Backward(api::HostBlobs& blobs, const std::vector<bool>& propagate_down) override {
    const std::string flags(propagate_down.begin(), propagate_down.end());
    PythonRequest request = WithValues(WithValues({flags}, blobs.bottoms), blobs.parameters);
    Arrays arrays =
        Call("backward", WithValues(std::move(request), blobs.tops, &api::HostBlob::gradient));
    for (auto* list : {&blobs.bottoms, &blobs.parameters}) {
      for (api::HostBlob& blob : *list) {
        FromText(arrays.at(1), blob.gradient);
        arrays.erase(arrays.begin(), arrays.begin() + 2);
      }
    }
    Take(arrays, blobs.parameters);
  }

  bool IsRandom() const override { return is_random_; }

 private:
  using Arrays = std::deque<std::string>;  // A shape, its values, the next shape, and so on.

  static PythonRequest WithValues(
      PythonRequest request, const std::vector<api::HostBlob>& blobs,
      std::vector<float> api::HostBlob::*part = &api::HostBlob::values) {
    for (const api::HostBlob& blob : blobs) {
      request.insert(request.end(), {AsText(blob.shape), AsText(blob.*part)});
    }
    return request;
  }

  static void Take(Arrays& arrays, std::vector<api::HostBlob>& blobs) {
    for (api::HostBlob& blob : blobs) {
      std::vector<int64_t> shape;
      FromText(arrays.at(0), shape);
      blob.Reshape(std::move(shape));
      if (!arrays.at(1).empty()) FromText(arrays.at(1), blob.values);
      arrays.erase(arrays.begin(), arrays.begin() + 2);
    }
  }

  Arrays Call(std::string_view method, PythonRequest request) {
    request.insert(request.begin(), {method, token_});
    PythonReply reply = interpreter_(request);
    if (reply.at(0) == "error") throw Error("", reply.at(1), reply.at(2));
    is_random_ = reply.at(0) == "random";
    return {std::make_move_iterator(reply.begin() + 1), std::make_move_iterator(reply.end())};
  }

  caffe::LayerParameter layer_;
  std::string place_;
  PythonInterpreter interpreter_;
  std::string token_;
  bool is_random_ = false;
};

void BuildPython(const caffe::LayerParameter& layer, LayerBuilder& b) {
  RequirePythonNames(layer, b.OriginAt("python_param"));
  if (layer.python_param().share_in_parallel()) {
    b.Notice("share_in_parallel", "each rank is a process, with a layer of its own");
  }
  BuildHostLayer(layer, b, [&] { return std::make_unique<PythonLayer>(layer, b); });
}
DOPPIO_REGISTER_LAYER_AS(Python, kRunsOnHost, "python_param");

}  // namespace

void RequirePythonNames(const caffe::LayerParameter& layer, const LayerOrigin& origin) {
  const caffe::PythonParameter& p = layer.python_param();
  if (!p.module().empty() && !p.layer().empty()) return;
  throw origin.Fault(
      fmt::format("python_param has no {}", p.module().empty() ? "module" : "layer"),
      R"(name the module and the class, as in python_param { module: "layers" layer: "Mine" })");
}

void UsePythonInterpreter(PythonInterpreter interpreter) {
  OwnInterpreter() = std::move(interpreter);
}

}  // namespace doppio
