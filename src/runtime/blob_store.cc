#include "runtime/blob_store.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "runtime/backward_pass.h"
#include "runtime/net.h"

namespace doppio {

namespace {

// Where a backward pass starts: at the given gradients, and at the other losses of its layers.
std::vector<SegmentRequest::Result> SourcesOf(const Net& net,
                                              const BlobStore::BackwardRequest& request,
                                              const std::set<TopId>& given) {
  std::vector<SegmentRequest::Result> sources;
  sources.reserve(given.size());
  for (const TopId top : given) sources.push_back({top, 0, /*is_given_gradient=*/true});
  for (const TopId top : net.outline().results) {
    const float weight = net.outline().top(top).loss_weight;
    if (request.losses && weight != 0 && request.layers.Contains(top.layer) &&
        !given.contains(top)) {
      sources.push_back({top, weight});
    }
  }
  return sources;
}

// Makes `request` go backward from the losses of its layers, and from the gradients so far.
void AskForGradients(SegmentRequest& request, const Net& net, const GradientRoute& route,
                     BackwardPass& backward, const std::vector<SegmentRequest::Result>& sources,
                     const std::vector<TopId>& wanted) {
  const auto is_inside = [&](TopId top) { return request.layers.Contains(top.layer); };
  request.options.backward = true;
  request.options.contributes_loss = false;
  std::ranges::set_intersection(LearnedParametersIn(net, request.layers), backward.parameters(),
                                std::back_inserter(request.options.added_gradients));
  for (const SegmentRequest::Result& source : sources) {
    if (!source.is_given_gradient && is_inside(source.top)) request.results.push_back(source);
  }
  for (const auto& [top, gradient] : backward.gradients()) {
    if (is_inside(top) || request.cuts.contains(top)) request.results.push_back({top, 0, true});
  }
  for (const auto& [top, shape] : request.cuts) {
    if (route.Has(top)) request.wanted_gradients.push_back(top);
  }
  std::ranges::copy_if(wanted, std::back_inserter(request.wanted_gradients), is_inside);
}

}  // namespace

void BlobStore::Clear() {
  passes_.clear();
  written_.clear();
}

void BlobStore::Keep(Pass pass) {
  for (auto& [input, tensor] : pass.blobs.fed) tensor = tensor.Owned();
  pass.state.last_on_rank = false;  // Repeating the pass must send nothing to other ranks.
  pass.order = ++kept_;
  const LayerRange layers = pass.layers;
  passes_.resize(net_.layers().end);
  std::fill(passes_.begin() + layers.begin, passes_.begin() + layers.end,
            std::make_shared<Pass>(std::move(pass)));
  std::erase_if(written_, [&](const auto& blob) {
    return layers.Contains(net_.TopBefore(blob.first, layers.end).layer);
  });
}

std::map<std::string, StoredBlob> BlobStore::Read(const std::vector<std::string>& names) {
  std::set<TopId> tops;
  for (const std::string& name : names) {
    if (!written_.contains(name)) tops.insert(LastWritten(name));
  }
  const TensorsByTop found = Find(tops);
  std::map<std::string, StoredBlob> blobs;
  for (const std::string& name : names) {
    const TopId top = LastWritten(name);
    if (written_.contains(name)) {
      blobs[name] = written_.at(name).ToBlob();
    } else {
      StoredBlob blob = found.at(top).ToBlob();
      if (net_.outline().top(top).is_list) blob = TrimList(std::move(blob));
      blobs[name] = std::move(blob);
    }
  }
  return blobs;
}

void BlobStore::Write(const std::string& name, Tensor values) {
  net_.TopsNamed(name);
  written_[name] = std::move(values);
}

TensorsByTop BlobStore::InputsOf(LayerRange layers) {
  TensorsByTop inputs;
  std::map<TopId, TopId> holders;  // An in-place layer may have written the blob since.
  for (const TopId top : net_.TopsTakenBy(layers)) {
    const std::string& name = net_.outline().top(top).name;
    if (net_.feed().caller().IsInputLayer(top.layer)) {
      inputs[top] = net_.feed().caller().ValuesOf(name);
    } else if (written_.contains(name)) {
      inputs[top] = written_.at(name);
    } else {
      holders[top] = LastWritten(name);
    }
  }
  const auto tops = std::views::values(holders);
  const TensorsByTop found = Find({tops.begin(), tops.end()});
  for (const auto& [top, holder] : holders) inputs[top] = found.at(holder);
  return inputs;
}

BlobStore::Gradients BlobStore::Backward(const BackwardRequest& request) {
  const LayerRange layers = request.layers;
  std::set<TopId> given;
  for (const auto& [name, values] : request.gradients) {
    given.insert(net_.TopBefore(name, layers.end));
  }
  std::vector<TopId> wanted;
  wanted.reserve(request.wanted.size());
  for (const std::string& name : request.wanted) {
    wanted.push_back(net_.TopBefore(name, layers.begin));
  }
  const std::vector<SegmentRequest::Result> sources = SourcesOf(net_, request, given);
  const GradientRoute route(net_, sources, wanted);
  BackwardPass backward(job_, net_, route);
  for (const TopId top : given) {
    const std::string& name = net_.outline().top(top).name;
    const std::span<const float> values = request.gradients.at(name);
    if (std::ssize(values) != ShapeOf(top).Count()) {
      throw Error("",
                  fmt::format("blob \"{}\" is {}, but its gradient has {} values", name,
                              ShapeOf(top).ToString(), values.size()),
                  "give one for each element");
    }
    backward.gradients()[top] = Tensor::Of(ShapeOf(top), values);
  }

  for (int end = layers.end, begin = 0; end > layers.begin; end = begin) {
    begin = std::max(SegmentStart(end - 1), layers.begin);
    Pass* const pass = PassOf(begin);
    if (pass == nullptr || !route.Enters({begin, end})) continue;
    if (net_.host_layers().contains(begin)) {
      backward.OverHostLayer(begin, sources);
      continue;
    }
    Compute(*pass, net_.TopsTakenBy({begin, end}));
    SegmentRequest segment = RequestFor(job_, net_, {begin, end});
    AskForGradients(segment, net_, route, backward, sources, wanted);
    const std::shared_ptr<const Segment> compiled = Prepare(*pass, segment);
    backward.Over(*compiled, pass->blobs, pass->state, nullptr);
    compiled->backward()->program->Finish();
  }

  Gradients gradients{.parameters = backward.parameters()};
  for (size_t i = 0; i < wanted.size(); ++i) {
    Tensor& gradient = backward.gradients()[wanted[i]];
    if (!gradient.owner) gradient = Tensor::Of(ShapeOf(wanted[i]));
    gradients.blobs[request.wanted[i]] = gradient.ToBlob();
  }
  return gradients;
}

const Shape& BlobStore::ShapeOf(const std::string& name) const {
  return written_.contains(name) ? written_.at(name).spec.shape : ShapeOf(LastWritten(name));
}

const Shape& BlobStore::ShapeOf(TopId top) const {
  const Pass* const pass = PassOf(top.layer);
  if (pass == nullptr) return net_.outline().shape(top);
  for (const std::shared_ptr<const Segment>& segment : pass->segments) {
    if (segment->request().layers.Contains(top.layer)) return segment->shape(top);
  }
  return pass->blobs.tops.at(top).spec.shape;
}

TopId BlobStore::LastWritten(const std::string& name) const {
  return std::ranges::max(net_.TopsNamed(name), {}, [&](TopId top) {
    const Pass* const pass = PassOf(top.layer);
    return std::pair(pass != nullptr ? pass->order : 0, top);
  });
}

int BlobStore::SegmentStart(int layer) const {
  const auto is_host = [&](int index) { return net_.host_layers().contains(index); };
  if (is_host(layer)) return layer;
  while (layer > 0 && PassOf(layer - 1) == PassOf(layer) && !is_host(layer - 1)) --layer;
  return layer;
}

TensorsByTop BlobStore::Find(const std::set<TopId>& tops) {
  std::map<Pass*, std::set<TopId>> by_pass;
  for (const TopId top : tops) by_pass[PassOf(top.layer)].insert(top);
  TensorsByTop found;
  for (const auto& [pass, its_tops] : by_pass) {
    if (pass != nullptr) Compute(*pass, its_tops);
    for (const TopId top : its_tops) {
      found[top] =
          pass != nullptr ? pass->blobs.tops.at(top) : Tensor::Of(net_.outline().shape(top));
    }
  }
  return found;
}

void BlobStore::Compute(Pass& pass, const std::set<TopId>& tops) {
  std::map<int, std::vector<SegmentRequest::Result>> by_first_layer;
  for (const TopId top : tops) {
    if (pass.blobs.tops.contains(top)) continue;
    const auto later_host = net_.host_layers().lower_bound(top.layer);
    const int after_host =
        later_host == net_.host_layers().begin() ? 0 : std::prev(later_host)->first + 1;
    by_first_layer[std::max(pass.layers.begin, after_host)].push_back({top});
  }
  for (auto& [first, results] : by_first_layer) {
    SegmentRequest request = RequestFor(job_, net_, {first, results.back().top.layer + 1});
    request.results = std::move(results);
    const std::shared_ptr<const Segment> segment = Prepare(pass, request);
    TensorsByTop none;
    Program& program = *segment->forward().program;
    program.Run(pass.state, segment->InputsOf(segment->forward(), pass.blobs, none), nullptr);
    segment->ReadResults(pass.blobs.tops);
    program.Finish();
  }
}

std::shared_ptr<const Segment> BlobStore::Prepare(const Pass& pass, SegmentRequest& request) {
  request.form = SegmentRequest::Form::kRepeat;
  request.TakeShapes(pass.blobs);
  std::shared_ptr<const Segment> segment = job_.plans.Get(job_, net_, request);
  segment->forward().program->Bind(Space::kParameters, *pass.weights);
  return segment;
}

}  // namespace doppio
