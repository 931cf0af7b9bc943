#include "doppio/solver.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <limits>

#include "api/net_impl.h"
#include "base/home_folder.h"
#include "check/unset_values.h"
#include "train/training_loop.h"

namespace doppio::api {
namespace {

TrainRequest RequestOf(const SolverOptions& options) {
  if (!options.snapshot.empty() && !options.weights.empty()) {
    throw doppio::Error("SolverOptions::snapshot", "it cannot go with weights",
                        "give a snapshot to resume a run, or weights to start one from them");
  }
  return {options.weights,
          options.snapshot,
          {options.stages, options.level},
          options.resume,
          ExpandHome(options.report_dir)};
}

void WarnOfDeviceSettings(const SolverDefinition& definition, bool on_gpu) {
  const caffe::SolverParameter& solver = definition.solver;
  const auto notice = [&](bool idle, const char* field) {
    LOG_IF(WARNING, idle) << definition.origin.Where(field) << ": " << field
                          << " has no effect: SessionOptions::gpu chooses the device";
  };
  const bool wants_gpu = solver.solver_mode() == caffe::SolverParameter::GPU;
  notice(solver.has_solver_mode() && wants_gpu != on_gpu, "solver_mode");
  notice(solver.has_device_id(), "device_id");
}

}  // namespace

class Solver::Impl {
 public:
  Impl(const std::shared_ptr<Session::Impl>& session, const std::string& path,
       const SolverOptions& options)
      : definition(ReadSolver(path, options.overrides)),
        job(session, {options.global_batch, options.reproducible}),
        state(job.job(), definition, RequestOf(options), TrainingState::Feeder::kCaller),
        loop(job.job(), state, options.keep_last_batch) {
    const bool on_gpu = !session->job_options().device.gpu_list.empty();
    if (job.job().is_root()) WarnOfDeviceSettings(definition, on_gpu);
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() { job.SaveAtEnd(state.batch_files()); }

  void Train(const std::function<void()>& work) {
    Public([&] {
      // The test nets are checked too, since they might otherwise fail hours into the run.
      loop.CheckInputs();
      job.Run([&] {
        job.ShareEdits();
        // This is not checked sooner, since a program may load or write weights once it has the
        // solver.
        if (!std::exchange(has_begun, true)) {
          RequireStartingValues(job.job(), state.nets(), /*initialized=*/true);
        }
        work();
      });
      stopped = loop.TakeStop();
    });
  }

  SolverDefinition definition;
  SessionJob job;
  TrainingState state;
  TrainingLoop loop;
  std::vector<Net> nets;
  bool has_begun = false;
  bool stopped = false;
};

Solver::Solver(const Session& session, const std::string& solver, const SolverOptions& options) {
  Public([&] {
    session.impl_->Together(
        [&] { impl_ = std::make_unique<Impl>(session.impl_, solver, options); });
  });
  for (doppio::Net* net : impl_->state.nets()) {
    impl_->nets.push_back(
        Net(std::make_unique<Net::Impl>(impl_->job, *net, impl_->state.batch_files())));
  }
}

Solver::Solver(Solver&& other) noexcept = default;
Solver& Solver::operator=(Solver&& other) noexcept = default;
Solver::~Solver() = default;

Net& Solver::train_net() { return impl_->nets[0]; }

Net& Solver::test_net(int index) {
  if (index >= 0 && index < test_net_count()) return impl_->nets[1 + index];
  throw PublicError(
      impl_->definition.path,
      fmt::format("there is no test net #{}: the solver has {}", index, test_net_count()),
      "count from 0; the solver has one for each test_iter");
}

int Solver::test_net_count() const { return static_cast<int>(impl_->nets.size()) - 1; }

void Solver::Step(int iterations) {
  const int most = std::numeric_limits<int>::max() - iteration();
  if (iterations < 0 || iterations > most) {
    throw PublicError("", fmt::format("Step is asked for {} iterations", iterations),
                      fmt::format("ask for 0 to {}", most));
  }
  impl_->Train([&] { impl_->loop.Step(iterations); });
}

void Solver::Solve() {
  impl_->Train([&] { impl_->loop.Solve(); });
}

void Solver::Snapshot() {
  Public([&] { impl_->job.Save([&] { impl_->loop.Snapshot(); }); });
}

void Solver::RequestStop() noexcept { impl_->job.job().team.requests() |= Requests::kStop; }

bool Solver::stopped() const { return impl_->stopped; }

std::vector<Blob> Solver::LastUpdate(const std::string& layer) const {
  const DeviceBuffer* const weights = impl_->loop.weights_before_update();
  if (weights == nullptr) {
    throw PublicError(impl_->definition.path, "the solver has kept no iteration",
                      "set SolverOptions::keep_last_batch, and let a Step run to its end");
  }
  std::vector<Blob> blobs = impl_->nets[0].Parameters(layer);
  for (size_t i = 0; i < blobs.size(); ++i) {
    const Parameter& parameter =
        impl_->job.job().parameters[impl_->nets[0].impl_->BlobsOf(layer)[i].parameter];
    const std::vector<float> values = impl_->job.job().device.Read(*weights, parameter.range);
    auto before = values.begin();
    // BatchNorm's sums move too, but not by an update.
    for (float& value : blobs[i].values) value = parameter.lr_mult == 0 ? 0 : *before++ - value;
  }
  return blobs;
}

int Solver::iteration() const { return impl_->state.iteration(); }

float Solver::loss() const { return impl_->loop.loss(); }

}  // namespace doppio::api
