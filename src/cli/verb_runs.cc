#include "cli/verb_runs.h"

#include <glog/logging.h>

#include <cstdlib>

#include "cli/flags.h"
#include "cli/model_flags.h"
#include "format/io/input_path.h"
#include "format/prototxt/solver_definition.h"
#include "observe/trace_file.h"
#include "runtime/planning_device.h"
#include "world/launch_plan.h"
#include "world/pinning.h"

namespace doppio {
namespace {

void LogWhatBitsDependOn(const OpenedDevice& opened) {
  LOG(INFO) << "Reproducible on any number of ranks that each use " << opened.kind;
  if (opened.is_gpu || RequestedThreads() || std::getenv("OMP_NUM_THREADS") != nullptr) return;
  LOG(WARNING) << "--reproducible: the bits depend on the threads of each rank, whose default "
                  "changes with the ranks on a host; add --threads="
               << opened.threads << " to keep it";
}

// Opens the device, joins it to those of the other ranks, and calls run(Job&).
template <typename Run>
void WithJob(Team& team, const DeviceRequest& request, Run run) {
  const ReduceOptions reduce = ReduceOptionsFromFlags();
  const bool reproducible = BatchOptionsFromFlags().reproducible;
  OpenedDevice opened = OpenDevice(team, request);
  CheckFlagsSuit(opened.is_gpu);
  const std::string reducer = ConnectDevice(team, opened, reduce, reproducible);
  LOG(INFO) << "Using " << opened.device->Describe();
  if (!opened.is_gpu) LOG(INFO) << PinThreads(team.world(), request.cpu.threads);
  LOG_IF(INFO, team.size() > 1) << "Reducer: " << reducer;
  if (reproducible && team.rank() == 0) LogWhatBitsDependOn(opened);
  std::optional<TraceFile> trace;
  if (const auto path = TracePath()) trace.emplace(team, *path);
  Job job = JobFromFlags(team, *opened.device);
  job.tree = opened.tree.get();
  job.device_kind = opened.kind;
  run(job);
}

SolverDefinition SolverOf(const SolverFlags& flags) {
  SolverDefinition definition = ReadSolver(flags.path, flags.overrides);
  AlsoLookBeside(flags.path);
  return definition;
}

}  // namespace

void RunTrain(const VerbCall& call) {
  RefuseToTrainAlone(call.team.world(), Environment::OfThisProcess());
  const SolverFlags solver = SolverFromFlags();
  DeviceRequest device = DeviceFromFlags(call.threads);
  RelaunchForGpus(call.team.world(), device);
  SignalHandlers signals(SignalEffectsFromFlags(), call.team.requests());
  const SolverDefinition definition = SolverOf(solver);
  AddSolverSettings(definition, call.team.rank() == 0, device);
  WithJob(call.team, device, [&](Job& job) {
    const TrainResult result =
        Train(job, definition, solver.request, [&] { signals.CatchStops(); });
    if (result.terminated) call.status = kTerminatedStatus;
  });
}

void RunTest(const VerbCall& call) {
  const ScoreRequest request = ScoreFromFlags();
  WithJob(call.team, DeviceFromFlags(call.threads), [&](Job& job) { Score(job, request); });
}

void RunTime(const VerbCall& call) {
  const ModelRequest request = TimingFromFlags();
  WithJob(call.team, DeviceFromFlags(call.threads), [&](Job& job) { Time(job, request); });
}

void RunPredict(const VerbCall& call) {
  const PredictRequest request = PredictFromFlags(call.operands);
  WithJob(call.team, DeviceFromFlags(call.threads), [&](Job& job) { Predict(job, request); });
}

void RunExport(const VerbCall& call) {
  const ExportRequest request = ExportFromFlags();
  const std::unique_ptr<Device> cpu = OpenCpu(call.team, DeviceFromFlags(call.threads));
  Job job = JobFromFlags(call.team, *cpu);
  Export(job, request);
}

void RunCheck(const VerbCall& call) {
  const auto request = CheckFromFlags(call.team.world());
  const std::unique_ptr<Device> cpu = OpenCpu(call.team, DeviceFromFlags(call.threads));
  PlanningDevice device(*cpu);
  Job job = JobFromFlags(call.team, device);
  if (const auto* model = std::get_if<ModelCheck>(&request)) {
    CheckModel(job, *model);
    return;
  }
  const auto& [solver, syntax_only, ranks] = std::get<SolverCheckFlags>(request);
  const SolverDefinition definition = SolverOf(solver);
  if (syntax_only) {
    CheckSolverFields(job, definition);
  } else {
    CheckTraining(job, definition, solver.request, ranks);
  }
  LOG(INFO) << solver.path << ": no problems found";
}

void RunDeviceQuery(const VerbCall& call) { QueryGpus(DeviceFromFlags(call.threads)); }

void RunDoctor(const VerbCall& call) {
  const DoctorRequest request = DoctorFromFlags();
  Examine(call.team, *OpenDevice(call.team, DeviceFromFlags(call.threads)).device, request);
}

}  // namespace doppio
