#include "runtime/backward_record.h"

#include <algorithm>
#include <functional>
#include <map>

#include "runtime/net.h"

namespace doppio {

namespace {

// Cuts `layers` at host layers and wherever the pass changes. The last part comes first.
std::vector<LayerRange> PartsOf(const Net& net, const KeptPasses& passes, LayerRange layers) {
  const auto is_host = [&](int layer) { return net.host_layers().contains(layer); };
  std::vector<LayerRange> parts;
  for (int end = layers.end; end > layers.begin; end = parts.back().begin) {
    int begin = end - 1;
    while (begin > layers.begin && passes[begin - 1] == passes[begin] && !is_host(begin) &&
           !is_host(begin - 1)) {
      --begin;
    }
    parts.push_back({begin, end});
  }
  return parts;
}

// Makes `request` go backward from the losses of its layers, and from the gradients so far.
void AskForGradients(SegmentRequest& request, const Net& net, const GradientRoute& route,
                     BackwardPass& backward, const std::vector<SegmentRequest::Result>& losses,
                     const std::vector<TopId>& wanted) {
  const auto is_inside = [&](TopId top) { return request.layers.Contains(top.layer); };
  request.options.backward = true;
  request.options.contributes_loss = false;
  std::ranges::set_intersection(LearnedParametersIn(net, request.layers), backward.parameters(),
                                std::back_inserter(request.options.added_gradients));
  for (const SegmentRequest::Result& loss : losses) {
    if (is_inside(loss.top)) request.results.push_back(loss);
  }
  for (const auto& [top, gradient] : backward.gradients()) {
    if (is_inside(top) || request.cuts.contains(top)) request.results.push_back({top, 0, true});
  }
  for (const auto& [top, shape] : request.cuts) {
    if (route.Has(top)) request.wanted_gradients.push_back(top);
  }
  std::ranges::copy_if(wanted, std::back_inserter(request.wanted_gradients), is_inside);
}

void GoBackward(Job& job, Net& net, const BackwardRecord& record, int begin,
                const GradientRoute& route, const std::vector<TopId>& wanted,
                BackwardPass& backward, const std::function<void(int)>& over_host_layer) {
  std::vector<LayerRange> parts = PartsOf(net, record.passes, {begin, record.layers.end});
  std::erase_if(parts,
                [&](LayerRange part) { return !record.passes[part.begin] || !route.Enters(part); });
  std::map<KeptPass*, std::set<TopId>> cuts;
  for (const LayerRange part : parts) {
    cuts[record.passes[part.begin].get()].merge(net.TopsTakenBy(part));
  }
  for (const auto& [pass, tops] : cuts) pass->Recompute(job, net, tops);

  backward.gradients() = record.seeds;
  for (const LayerRange part : parts) {
    if (net.host_layers().contains(part.begin)) {
      over_host_layer(part.begin);
      continue;
    }
    const KeptPass& pass = *record.passes[part.begin];
    SegmentRequest request = RequestFor(job, net, part);
    AskForGradients(request, net, route, backward, record.losses, wanted);
    const std::shared_ptr<const Segment> segment = pass.Repeat(job, net, std::move(request));
    backward.Over(*segment, pass.blobs, pass.state, nullptr);
    segment->backward()->program->Finish();
  }
}

}  // namespace

GradientRoute BackwardRecord::RouteTo(const Net& net, const std::vector<TopId>& wanted) const {
  std::vector<SegmentRequest::Result> sources = losses;
  for (const auto& [top, seed] : seeds) sources.push_back({top, 0, /*is_given_gradient=*/true});
  return {net, sources, wanted};
}

BackwardRecord::Outcome BackwardRecord::Run(Job& job, Net& net, const std::vector<TopId>& wanted,
                                            const GradientRoute& host_route) {
  BackwardPass backward(job, net);
  GoBackward(job, net, *this, layers.begin, RouteTo(net, wanted), wanted, backward,
             [&](int layer) { hosts[layer] = backward.OverHostLayer(layer, losses, host_route); });
  return {std::move(backward.gradients()), backward.parameters()};
}

TensorsByTop BackwardRecord::Repeat(Job& job, Net& net, int begin,
                                    const std::vector<TopId>& wanted) const {
  const GradientRoute route = RouteTo(net, wanted);
  if (std::ranges::none_of(wanted, [&](TopId top) { return route.Has(top); })) return {};
  BackwardPass backward(job, net);
  GoBackward(job, net, *this, begin, route, wanted, backward, [&](int layer) {
    if (!hosts.contains(layer)) return;
    for (const auto& [top, term] : hosts.at(layer)) backward.Add(top, term);
  });
  return std::move(backward.gradients());
}

}  // namespace doppio
