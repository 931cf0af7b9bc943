#include <fmt/core.h>
#include <glog/logging.h>

#include <array>
#include <chrono>

#include "train/model.h"
#include "train/report.h"

namespace doppio {
namespace {

using Clock = std::chrono::steady_clock;

double MillisecondsBetween(Clock::time_point begin, Clock::time_point end) {
  return std::chrono::duration<double, std::milli>(end - begin).count();
}

PlanRequest BothPasses(const Net& net) {
  return {.backward = true, .outputs_as_loss = !net.has_loss()};
}

void LogSteps(const Plan& plan, const std::vector<double>& step_ms) {
  LOG(INFO) << "Average time per step of the Plan: ";
  for (int step = 0; step < plan.size(); ++step) {
    const Node& node = plan.node(step);
    LOG(INFO) << fmt::format("{:4} {:10.3f} ms  {:22} {:12} {}", step, step_ms[step], node.name(),
                             plan.steps[step].kernel.algorithm, LayerNames(plan.graph, node));
  }
}

// Caffe's table. A step that serves several layers counts for the first of them.
void LogLayers(const Plan& plan, const std::vector<double>& step_ms) {
  std::vector<std::array<double, 2>> layer_ms(plan.graph.layers.size());
  std::array<double, 2> pass_ms{};
  for (int step = 0; step < plan.size(); ++step) {
    const Node& node = plan.node(step);
    const size_t pass = node.backward ? 1 : 0;
    pass_ms.at(pass) += step_ms[step];
    if (!node.layers.empty()) layer_ms[node.layers[0]].at(pass) += step_ms[step];
  }
  LOG(INFO) << "Average time per layer: ";
  for (size_t layer = 0; layer < layer_ms.size(); ++layer) {
    const std::string& name = plan.graph.layers[layer].name;
    LOG(INFO) << fmt::format("{:>10}\tforward: {:g} ms.", name, layer_ms[layer][0]);
    LOG(INFO) << fmt::format("{:>10}\tbackward: {:g} ms.", name, layer_ms[layer][1]);
  }
  LOG(INFO) << "Average Forward pass: " << pass_ms[0] << " ms.";
  LOG(INFO) << "Average Backward pass: " << pass_ms[1] << " ms.";
}

}  // namespace

void Time(Job& job, const ModelRequest& request) {
  const std::unique_ptr<Net> net = LoadModel(job, request, BothPasses);
  const CompiledNet& compiled = net->PlanFor(BothPasses(*net));
  const Plan& plan = compiled.plan;
  LogPlan(*net, plan);
  NetInputs& inputs = net->inputs();
  inputs.BeginStep({});
  // No run is a rank's last, so none communicates. The first takes the arena's pages, untimed.
  compiled.program->Run({.last_on_rank = false}, inputs.Next(plan.graph), nullptr);
  LOG(INFO) << "Initial loss: " << compiled.program->Read(plan.loss)[0];

  LOG(INFO) << "*** Benchmark begins ***";
  LOG(INFO) << "Testing for " << request.iterations << " iterations.";
  std::vector<double> step_ms(plan.size());
  double total_ms = 0;
  for (int iteration = 1; iteration <= request.iterations; ++iteration) {
    const Clock::time_point start = Clock::now();
    Clock::time_point last = start;
    compiled.program->Run({.serial = iteration, .last_on_rank = false}, inputs.Next(plan.graph),
                          [&](int step) {
                            const Clock::time_point before = std::exchange(last, Clock::now());
                            step_ms[step] += MillisecondsBetween(before, last) / request.iterations;
                          });
    total_ms += MillisecondsBetween(start, last);
    LOG(INFO) << "Iteration: " << iteration
              << " forward-backward time: " << MillisecondsBetween(start, last) << " ms.";
  }
  compiled.program->Finish();
  LogSteps(plan, step_ms);
  LogLayers(plan, step_ms);
  LOG(INFO) << "Average Forward-Backward: " << total_ms / request.iterations << " ms.";
  LOG(INFO) << "Total Time: " << total_ms << " ms.";
  LOG(INFO) << "*** Benchmark ends ***";
}

}  // namespace doppio
