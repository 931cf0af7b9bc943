#include "doppio/solver.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <limits>

#include "api/net_impl.h"
#include "base/home_folder.h"
#include "check/unset_values.h"
#include "runtime/batching.h"
#include "train/solver.h"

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

BatchOptions BatchOf(const SolverOptions& options) {
  const BatchOptions batch{options.global_batch, options.reproducible};
  CheckBatchOptions(batch);
  return batch;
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
        job(session, BatchOf(options)),
        solver(job.job(), definition, RequestOf(options), doppio::Solver::Feeder::kCaller) {
    if (job.job().is_root()) WarnOfDeviceSettings(definition, session->on_gpu());
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() { job.SaveAtEnd(solver.batch_files()); }

  // `work` is to end before that iteration.
  void Train(int64_t end, const std::function<void()>& work) {
    last_iteration = end - 1;
    Public([&] {
      // Test nets too, which might otherwise fail hours into the run.
      for (size_t i = 0; i < nets.size(); ++i) solver.inputs(i).RequireRecords();
      job.Run([&] {
        job.weights().ShareEdits();
        // Not sooner, since a program may load or write weights once it has the solver.
        if (!std::exchange(has_begun, true)) {
          RequireStartingValues(job.job(), solver.nets(), /*initialized=*/true);
        }
        work();
      });
      stopped = solver.TakeStop();
    });
  }

  SolverDefinition definition;
  OpenJob job;
  doppio::Solver solver;
  std::vector<Net> nets;
  int64_t last_iteration = 0;          // Of the call that is under way.
  WeightKeeper::Moment before_update;  // Of that iteration, with keep_last_batch.
  bool has_begun = false;
  bool stopped = false;
};

Solver::Solver(const Session& session, const std::string& solver, const SolverOptions& options) {
  Public([&] {
    session.impl_->Together(
        [&] { impl_ = std::make_unique<Impl>(session.impl_, solver, options); });
  });
  doppio::Solver& inner = impl_->solver;
  for (size_t i = 0; i < inner.nets().size(); ++i) {
    impl_->nets.push_back(Net(std::make_unique<Net::Impl>(impl_->job, *inner.nets()[i],
                                                          inner.inputs(i), inner.batch_files())));
    if (!options.keep_last_batch) continue;
    impl_->nets.back().impl_->KeepIf([&self = *impl_](const CompiledNet& net) {
      if (!net.request.backward) return true;
      const bool is_last = self.solver.iteration() == self.last_iteration;
      self.before_update = is_last ? self.job.weights().Now() : nullptr;
      return is_last;
    });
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
  impl_->Train(iteration() + iterations, [&] { impl_->solver.Step(iterations); });
}

void Solver::Solve() {
  impl_->Train(impl_->definition.solver.max_iter(), [&] { impl_->solver.Solve(); });
}

void Solver::Snapshot() {
  Public([&] { impl_->job.Save([&] { impl_->solver.Snapshot(); }); });
}

void Solver::RequestStop() noexcept { impl_->job.job().team.requests() |= Requests::kStop; }

bool Solver::stopped() const { return impl_->stopped; }

std::vector<Blob> Solver::LastUpdate(const std::string& layer) const {
  if (!impl_->before_update) {
    throw PublicError(impl_->definition.path, "the solver has kept no iteration",
                      "set SolverOptions::keep_last_batch, and let a Step run to its end");
  }
  std::vector<Blob> blobs = impl_->nets[0].Parameters(layer);
  for (size_t i = 0; i < blobs.size(); ++i) {
    const Parameter& parameter =
        impl_->job.job().parameters[impl_->nets[0].impl_->BlobsOf(layer)[i].parameter];
    const float* before = impl_->before_update->data() + parameter.range.begin;
    // BatchNorm's sums move too, but not by an update.
    for (float& value : blobs[i].values) value = parameter.lr_mult == 0 ? 0 : *before++ - value;
  }
  return blobs;
}

int Solver::iteration() const { return impl_->solver.iteration(); }

float Solver::loss() const { return impl_->solver.loss(); }

}  // namespace doppio::api
