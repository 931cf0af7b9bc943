#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <set>
#include <utility>

#include "api/net_impl.h"
#include "base/text.h"
#include "infer/model.h"
#include "runtime/parameter_values.h"

namespace doppio::api {
namespace {

// A net that no solver owns.
struct Model {
  Model(std::shared_ptr<Session::Impl> session, const ModelRequest& request, uint64_t seed)
      : job(std::move(session)), files(job.job()) {
    job.job().seed = AgreeOnSeed(job.job().team, seed);
    net = LoadModel(job.job(), request);
  }
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model() { job.SaveAtEnd(files); }

  SessionJob job;
  BatchFiles files;
  std::unique_ptr<doppio::Net> net;
};

std::vector<std::string> LayerNamesOf(const caffe::NetParameter& net) {
  std::vector<std::string> names;
  for (const caffe::LayerParameter& layer : net.layer()) names.push_back(layer.name());
  return names;
}

}  // namespace

std::map<std::string, Blob> PublicBlobs(std::map<std::string, StoredBlob> blobs) {
  std::map<std::string, Blob> converted;
  for (auto& [name, blob] : blobs) converted[name] = {blob.shape.dims(), std::move(blob.data)};
  return converted;
}

int Net::Impl::IndexOf(const std::string& layer) const {
  const auto found = std::ranges::find(layers().layer(), layer, &caffe::LayerParameter::name);
  if (found != layers().layer().end()) return static_cast<int>(found - layers().layer().begin());
  throw doppio::Error(net_.definition().origin.Where(),
                      fmt::format("the net has no layer \"{}\"", layer),
                      SuggestWord(layer, LayerNamesOf(layers()), "name one of its layers"));
}

LayerRange Net::Impl::Between(int first, int last) const {
  const int count = layers().layer_size();
  for (const int index : {first, last}) {
    if (index >= 0 && index < count) continue;
    throw doppio::Error(net_.definition().origin.Where(),
                        fmt::format("the net has no layer {}: it has {}", index, count),
                        "count from 0");
  }
  if (first <= last) return {first, last + 1};
  throw doppio::Error(net_.definition().origin.Where(),
                      fmt::format(R"(layer "{}" comes after layer "{}")",
                                  layers().layer(first).name(), layers().layer(last).name()),
                      "a forward pass starts at the earlier one, and a backward pass at the later");
}

const std::vector<ParameterTable::Use>& Net::Impl::BlobsOf(const std::string& layer) const {
  const int first = IndexOf(layer);
  for (int index = first; index < layers().layer_size(); ++index) {
    const std::vector<ParameterTable::Use>& blobs = net_.layer_blobs()[index];
    if (layers().layer(index).name() == layer && !blobs.empty()) return blobs;
  }
  return net_.layer_blobs()[first];
}

void Net::Impl::RequireBatch() const {
  if (!net_.blobs().empty()) return;
  throw doppio::Error(
      net_.definition().origin.Where(), "the net has kept no batch",
      "call Forward first, or for a solver's steps set SolverOptions::keep_last_batch");
}

std::map<std::string, Blob> Net::Impl::Forward(LayerRange range, std::vector<std::string> blobs) {
  job_.RequireMayRun("forward");
  std::ranges::sort(blobs);
  blobs.erase(std::ranges::unique(blobs).begin(), blobs.end());
  const PassRequest pass{.keep = blobs, .layers = range};
  const int ranks = job_.job().team.size();
  if (!stepper_ || stepper_->executor().request() != pass) {
    stepper_.emplace(
        job_.job(), net_,
        Stepper::Options{.most_shards = ranks, .pass = pass, .own_host_batches = true});
    stepper_->KeepBlobs(true);
  }
  files_.Record(net_);
  stepper_->executor().CheckNextPass();
  job_.Run("forward", [&] { stepper_->Forward(ranks, nullptr); });
  loss_ = stepper_->executor().loss();
  std::map<std::string, StoredBlob> results;
  for (const NetOutput& output : stepper_->executor().outputs()) {
    if (!output.name.empty()) results[output.name] = stepper_->executor().Read(output.top);
  }
  std::erase_if(blobs, [&](const std::string& name) { return results.contains(name); });
  results.merge(net_.blobs().Read(blobs));
  return PublicBlobs(std::move(results));
}

void Net::Impl::Flush() {
  job_.Save("FlushHdf5Output", [&] { files_.Save(); });
}

Net::Net(const Session& session, const std::string& model, const NetOptions& options) {
  const ModelRequest request{.model = model,
                             .weights = options.weights,
                             .train_phase = options.phase == Phase::kTrain,
                             .choice = {options.stages, options.level}};
  std::shared_ptr<Model> own;
  Public([&] {
    session.impl_->Together(
        "Net", [&] { own = std::make_shared<Model>(session.impl_, request, options.random_seed); });
  });
  impl_ = std::make_unique<Impl>(own->job, *own->net, own->files, own);
}

Net::Net(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Net::Net(Net&& other) noexcept = default;
Net& Net::operator=(Net&& other) noexcept = default;
Net::~Net() = default;

std::vector<std::string> Net::layer_names() const { return LayerNamesOf(impl_->layers()); }

std::vector<std::string> Net::blob_names() const {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const caffe::LayerParameter& layer : impl_->layers().layer()) {
    for (const std::string& top : layer.top()) {
      if (seen.insert(top).second) names.push_back(top);
    }
  }
  return names;
}

std::vector<std::string> Net::input_names() const { return impl_->inputs().blob_names(); }

std::vector<LayerInfo> Net::layers() const {
  const NetOutline& outline = impl_->net().outline();
  std::vector<LayerInfo> layers;
  for (const caffe::LayerParameter& layer : impl_->layers().layer()) {
    LayerInfo info{layer.name(),
                   layer.type(),
                   {layer.bottom().begin(), layer.bottom().end()},
                   {layer.top().begin(), layer.top().end()}};
    for (int i = 0; i < layer.top_size(); ++i)
      info.loss_weights.push_back(outline.tops[layers.size()][i].loss_weight);
    for (const auto& [parameter, shape] : outline.net.layer_blobs[layers.size()]) {
      info.parameter_shapes.push_back(shape.dims());
      info.parameter_ids.push_back(parameter);
    }
    layers.push_back(std::move(info));
  }
  return layers;
}

std::vector<std::string> Net::output_names() const {
  std::set<std::string> names;
  for (const caffe::LayerParameter& layer : impl_->layers().layer()) {
    for (const std::string& bottom : layer.bottom()) names.erase(bottom);
    names.insert(layer.top().begin(), layer.top().end());
  }
  return {names.begin(), names.end()};
}

std::map<std::string, std::vector<int64_t>> Net::blob_shapes() const {
  const std::map<std::string, Shape> changed = impl_->inputs().changed_shapes();
  const NetOutline outline = Public([&] {
    return changed.empty() ? impl_->net().outline()
                           : impl_->net().Outline({.input_shapes = changed});
  });
  std::map<std::string, std::vector<int64_t>> shapes;
  for (const std::vector<Graph::Blob>& tops : outline.tops) {
    for (const Graph::Blob& top : tops)
      shapes[top.name] = outline.net.graph.shape(top.value).dims();
  }
  shapes.erase("");
  return shapes;
}

void Net::SetInput(const std::string& blob, std::span<const float> values) {
  SetInput(blob, values, input_shape(blob));
}

void Net::SetInput(const std::string& blob, std::span<const float> values,
                   const std::vector<int64_t>& shape) {
  Public([&] {
    impl_->inputs().ShapeOf(blob);
    impl_->inputs().SetBlob(blob,
                            CheckedTensor(fmt::format("input \"{}\"", blob), Shape(shape), values));
  });
  impl_->net().blobs().Erase(blob);
}

std::vector<int64_t> Net::input_shape(const std::string& blob) const {
  return Public([&] { return impl_->inputs().ShapeOf(blob).dims(); });
}

void Net::SetMemoryData(const std::string& layer, std::span<const float> records,
                        std::span<const float> labels) {
  Public([&] { impl_->inputs().SetRecords(layer, records, labels); });
}

void Net::SetBatchSize(const std::string& layer, int64_t batch_size) {
  Public([&] { impl_->inputs().SetBatchSize(layer, batch_size); });
}

std::map<std::string, Blob> Net::Forward(const std::vector<std::string>& blobs) {
  return Public([&] { return impl_->Forward(impl_->net().layers(), blobs); });
}

std::map<std::string, Blob> Net::ForwardFromTo(int start, int end,
                                               const std::vector<std::string>& blobs) {
  return Public([&] { return impl_->Forward(impl_->Between(start, end), blobs); });
}

float Net::loss() const { return impl_->loss(); }

void Net::FlushHdf5Output() {
  Public([&] { impl_->Flush(); });
}

}  // namespace doppio::api
