#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <set>
#include <utility>

#include "api/net_impl.h"
#include "base/text.h"
#include "infer/model.h"

namespace doppio::api {
namespace {

// A net that no solver owns.
struct Model {
  Model(std::shared_ptr<Session::Impl> session, const ModelRequest& request)
      : job(std::move(session)),
        files(job.job()),
        net(LoadModel(job.job(), request)),
        inputs(*net, net->PlanFor({}).plan.graph, /*may_reshape=*/true) {}
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model() { job.SaveAtEnd(files); }

  OpenJob job;
  BatchFiles files;
  std::unique_ptr<doppio::Net> net;
  CallerInputs inputs;
};

std::vector<std::string> LayerNamesOf(const caffe::NetParameter& net) {
  std::vector<std::string> names;
  for (const caffe::LayerParameter& layer : net.layer()) names.push_back(layer.name());
  return names;
}

}  // namespace

Net::Impl::Impl(OpenJob& job, doppio::Net& net, CallerInputs& inputs, BatchFiles& files,
                std::shared_ptr<void> owner)
    : owner_(std::move(owner)),
      job_(job),
      net_(net),
      inputs_(inputs),
      files_(files),
      last_batch_(job.job(), net, job.weights()) {
  inputs.Observe(std::bind_front(&Impl::AfterRun, this));
}

void Net::Impl::AfterRun(const CompiledNet& net, const StepState* state,
                         std::span<const void* const> inputs) {
  if (state != nullptr && state->last_on_rank && (in_forward_ || (wanted_ && wanted_(net)))) {
    last_batch_.Keep(net, *state, inputs, /*outputs=*/!in_forward_);
  } else {
    last_batch_.Forget();
  }
  if (!net.plan.contributions.empty()) job_.weights().BeforeChange();  // An update follows.
}

std::map<std::string, Blob> Net::Impl::Forward(std::vector<std::string> blobs) {
  inputs_.RequireRecords();
  std::ranges::sort(blobs);
  blobs.erase(std::ranges::unique(blobs).begin(), blobs.end());
  CompiledNet& compiled =
      net_.PlanFor({.input_shapes = inputs_.changed_shapes(), .keep = std::move(blobs)});
  inputs_.Serve(compiled);
  files_.Record(net_, compiled.plan);
  std::map<std::string, Blob> results;
  job_.Run([&] {
    ForwardPass& pass = passes_.try_emplace(&compiled, job_.job(), net_, compiled).first->second;
    in_forward_ = true;
    for (auto& [name, blob] : pass.Run()) results[name] = {blob.shape.dims(), std::move(blob.data)};
    in_forward_ = false;
  });
  return results;
}

const std::vector<ParameterTable::Use>& Net::Impl::BlobsOf(const std::string& layer) const {
  static const std::vector<ParameterTable::Use> kNone;
  const std::vector<std::string> names = LayerNamesOf(layers());
  if (std::ranges::count(names, layer) == 0) {
    throw doppio::Error(net_.definition().origin.Where(),
                        fmt::format("the net has no layer \"{}\"", layer),
                        SuggestWord(layer, names, "name one of its layers"));
  }
  for (size_t index = 0; index < names.size(); ++index) {
    if (names[index] == layer && !net_.layer_blobs()[index].empty())
      return net_.layer_blobs()[index];
  }
  return kNone;
}

void Net::Impl::Flush() {
  job_.Save([&] { files_.Save(); });
}

Net::Net(const Session& session, const std::string& model, const NetOptions& options) {
  const ModelRequest request{.model = model,
                             .weights = options.weights,
                             .train_phase = options.phase == Phase::kTrain,
                             .choice = {options.stages, options.level}};
  std::shared_ptr<Model> own;
  Public([&] {
    session.impl_->Together([&] { own = std::make_shared<Model>(session.impl_, request); });
  });
  impl_ = std::make_unique<Impl>(own->job, *own->net, own->inputs, own->files, own);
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
  const NetOutline outline = Public([&] { return impl_->Outline(); });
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
  const NetOutline outline = Public([&] { return impl_->Outline(); });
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
  Public([&] { impl_->inputs().SetBlob(blob, Shape(shape), values); });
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
  return Public([&] { return impl_->Forward(blobs); });
}

bool Net::has_batch() const { return impl_->last_batch().moment() != nullptr; }

std::map<std::string, Blob> Net::Blobs(const std::vector<std::string>& names) {
  return Public([&] { return impl_->last_batch().Blobs(names); });
}

Gradients Net::Backward(const BackwardOptions& options) {
  return Public([&] { return impl_->last_batch().Backward(options); });
}

void Net::FlushHdf5Output() {
  Public([&] { impl_->Flush(); });
}

}  // namespace doppio::api
