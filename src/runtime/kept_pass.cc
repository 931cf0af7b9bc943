#include "runtime/kept_pass.h"

#include <algorithm>
#include <utility>

#include "runtime/net.h"

namespace doppio {

const Shape& KeptPass::ShapeOf(TopId top) const {
  for (const std::shared_ptr<const Segment>& segment : segments) {
    if (segment->request().layers.Contains(top.layer)) return segment->shape(top);
  }
  return blobs.tops.at(top).spec.shape;
}

void KeptPass::Recompute(Job& job, Net& net, const std::set<TopId>& tops) {
  std::map<int, std::vector<SegmentRequest::Result>> by_first_layer;
  for (const TopId top : tops) {
    if (blobs.tops.contains(top)) continue;
    const auto later_host = net.host_layers().lower_bound(top.layer);
    const int after_host =
        later_host == net.host_layers().begin() ? 0 : std::prev(later_host)->first + 1;
    by_first_layer[std::max(layers.begin, after_host)].push_back({top});
  }
  for (auto& [first, results] : by_first_layer) {
    SegmentRequest request = RequestFor(job, net, {first, results.back().top.layer + 1});
    request.results = std::move(results);
    const std::shared_ptr<const Segment> segment = Repeat(job, net, std::move(request));
    TensorsByTop none;
    Program& program = *segment->forward().program;
    program.Run(state, segment->InputsOf(segment->forward(), blobs, none), nullptr);
    segment->ReadResults(blobs.tops);
    program.Finish();
  }
}

std::shared_ptr<const Segment> KeptPass::Repeat(Job& job, Net& net, SegmentRequest request) const {
  request.form = SegmentRequest::Form::kRepeat;
  request.TakeShapes(blobs);
  if (!segments.empty()) request.samples = segments[0]->request().samples;
  std::shared_ptr<const Segment> segment = job.plans.Get(job, net, request);
  segment->forward().program->Bind(Space::kParameters, *weights);
  return segment;
}

std::map<int64_t, Tensor> ReadRecurrentStates(const Job& job) {
  std::map<int64_t, Tensor> states;
  for (const auto& [key, range] : job.parameters.states()) {
    states[range.begin] =
        Tensor::Adopt({{range.count}, job.device.Read(Space::kParameters, range)});
  }
  return states;
}

}  // namespace doppio
