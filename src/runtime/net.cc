#include "runtime/net.h"

#include <algorithm>
#include <utility>

#include "runtime/reproducible.h"
#include "runtime/source_checks.h"

namespace doppio {
namespace {

NetDefinition Checked(const Job& job, NetDefinition definition) {
  if (job.batch.reproducible) RequireReproducible(definition);
  return definition;
}

bool HasSharedSource(const NetDefinition& definition) {
  return std::ranges::any_of(definition.net.layer(), [](const caffe::LayerParameter& layer) {
    const std::string path = SourceSettingsOf(layer).path;
    return !path.empty() && !IsPerRankSource(path);
  });
}

}  // namespace

Net::Net(Job& job, NetDefinition definition, std::optional<SourceRank> reader)
    : job_(job),
      number_(job.nets++),
      definition_(Checked(job, std::move(definition))),
      inputs_(job, reader),
      built_(Outline().net) {
  inputs_.Pair(built_.graph);
  inputs_.ShareDraws(built_.graph);
  job.gain_places.merge(FindGainPlaces(definition_.net));
  built_.notices.insert(built_.notices.begin(), definition_.notices.begin(),
                        definition_.notices.end());
}

bool Net::has_loss() const {
  return std::ranges::any_of(built_.graph.results,
                             [](const Graph::Blob& result) { return result.loss_weight != 0; });
}

NetOutline Net::Outline(const PlanRequest& request) {
  std::vector<std::string> keep = request.keep;
  keep.insert(keep.end(), request.watch.begin(), request.watch.end());
  NetOutline outline =
      OutlineNet(definition_, job_.parameters,
                 {.open_source = [this](const DataSource& source) { return inputs_.Open(source); },
                  .input_shapes = request.input_shapes,
                  .keep = keep,
                  .net_number = number_,
                  .samples = request.samples,
                  .batches_in_turn = job_.team.size() > 1 && HasSharedSource(definition_)});
  inputs_.ShareDraws(outline.net.graph);
  for (Graph::Blob& watched : std::span(outline.net.graph.results).last(request.watch.size())) {
    watched.name.clear();
  }
  return outline;
}

CompiledNet& Net::PlanFor(const PlanRequest& request) {
  const auto cached = std::ranges::find(plans_, request, &CompiledNet::request);
  if (cached != plans_.end()) return *cached;

  const bool as_written = request.input_shapes.empty() && request.keep.empty() &&
                          request.watch.empty() && request.samples == 0;
  Graph graph = as_written ? built_.graph : Outline(request).net.graph;
  if (request.outputs_as_loss) {
    for (Graph::Blob& result : graph.results) result.loss_weight = 1;
  }
  // In a list of its own until it has loaded, since the Program keeps the Plan's address.
  std::list<CompiledNet> compiled(1);
  compiled.front().request = request;
  compiled.front().plan =
      Compile(std::move(graph), job_.parameters, job_.device.target(),
              {request.backward, request.adds_shards, job_.optimize, job_.bucket_bytes,
               request.early_buckets, /*taper_buckets=*/true});
  compiled.front().program = job_.device.Load(compiled.front().plan);
  plans_.splice(plans_.end(), compiled);
  return plans_.back();
}

}  // namespace doppio
