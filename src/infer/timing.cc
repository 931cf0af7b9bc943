#include <fmt/core.h>
#include <glog/logging.h>

#include <array>
#include <chrono>

#include "base/trace.h"
#include "infer/commands.h"
#include "infer/model.h"
#include "observe/log_lines.h"
#include "observe/profile.h"
#include "runtime/step_trace.h"

namespace doppio {
namespace {

using Clock = std::chrono::steady_clock;

double MillisecondsBetween(Clock::time_point begin, Clock::time_point end) {
  return std::chrono::duration<double, std::milli>(end - begin).count();
}

PlanRequest BothPasses(const Net& net) {
  return {.backward = true, .outputs_as_loss = !net.has_loss()};
}

// Caffe's table. A step that serves several layers counts for the first of them, and the wait for
// data for the first step.
void LogLayers(const Plan& plan, const RunTimes& times) {
  std::vector<std::array<double, 2>> layer_ms(plan.graph.layers.size());
  std::array<double, 2> pass_ms{};
  for (int step = 0; step < plan.size(); ++step) {
    const Node& node = plan.node(step);
    const size_t pass = node.backward ? 1 : 0;
    const double ms = times.step_ms[step] + (step == 0 ? times.data_ms : 0);
    pass_ms.at(pass) += ms;
    if (!node.layers.empty()) layer_ms[node.layers[0]].at(pass) += ms;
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
  RunTimes times{.step_ms = std::vector<double>(plan.size())};
  double total_ms = 0;
  for (int iteration = 1; iteration <= request.iterations; ++iteration) {
    const TraceSpan span(Track::kCompute, "Iteration", "iteration", iteration);
    const Clock::time_point start = Clock::now();
    Clock::time_point last = start;
    const auto add_lap = [&](double& mean_ms) {
      const Clock::time_point before = std::exchange(last, Clock::now());
      mean_ms += MillisecondsBetween(before, last) / request.iterations;
    };
    const std::span<const void* const> batch = inputs.Next(plan.graph);
    add_lap(times.data_ms);
    const Program::StepObserver trace = TraceSteps(plan);
    compiled.program->Run({.serial = iteration, .last_on_rank = false}, batch, [&](int step) {
      add_lap(times.step_ms[step]);
      if (trace) trace(step);
    });
    total_ms += MillisecondsBetween(start, last);
    LOG(INFO) << "Iteration: " << iteration
              << " forward-backward time: " << MillisecondsBetween(start, last) << " ms.";
  }
  compiled.program->Finish();
  for (const std::string& line : Profile(plan, times, job.device.MeasurePeak())) LOG(INFO) << line;
  for (const std::string& line : ProfileBuckets(plan, times)) LOG(INFO) << line;
  LogLayers(plan, times);
  LOG(INFO) << "Average Forward-Backward: " << total_ms / request.iterations << " ms.";
  LOG(INFO) << "Total Time: " << total_ms << " ms.";
  LOG(INFO) << "*** Benchmark ends ***";
}

}  // namespace doppio
