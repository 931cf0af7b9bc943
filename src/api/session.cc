#include <fmt/format.h>
#include <glog/logging.h>

#include <atomic>
#include <cerrno>
#include <exception>
#include <mutex>
#include <optional>
#include <utility>

#include "api/session_impl.h"
#include "base/logging.h"
#include "comm/reduce_options.h"
#include "runtime/parameter_values.h"
#include "runtime/same_settings.h"

namespace doppio::api {
namespace {

JoinOptions JoinOptionsOf(const SessionOptions& options) {
  const auto seconds = [](const char* name, int value) {
    if (value > 0) return std::chrono::seconds(value);
    throw doppio::Error(name, fmt::format("it is {}", value), "make it at least 1 second");
  };
  JoinOptions join;
  if (options.timeout) join.timeout = seconds("SessionOptions::timeout", *options.timeout);
  if (options.connect_timeout) {
    join.connect_timeout = seconds("SessionOptions::connect_timeout", *options.connect_timeout);
  }
  return join;
}

JobOptions JobOptionsOf(const SessionOptions& options) {
  return {.device = {.gpu_flag = options.gpu.empty() ? "" : "SessionOptions::gpu",
                     .gpu_list = options.gpu,
                     .bf16 = IsBf16(options.precision)},
          .threads_given = options.threads != 0,
          .reduce = {ParseReduceMethod(options.reduce)}};
}

JobOptions WithBatch(JobOptions options, const BatchOptions& batch) {
  options.batch = batch;
  return options;
}

// Starts the log, and detects this process's rank and world.
World StartLogAndDetectWorld(const SessionOptions& options) {
  const Logging logging = options.logging;
  static std::once_flag log_started;
  if (logging != Logging::kAsSetUp) {
    std::call_once(log_started, StartLogging, program_invocation_name);
    FLAGS_minloglevel = logging == Logging::kWarnings ? google::GLOG_WARNING : google::GLOG_INFO;
  }
  World world = DetectWorld(JoinOptionsOf(options).connect_timeout);
  static std::atomic<bool> joined = false;
  if (world.size > 1 && joined.exchange(true)) {
    throw doppio::Error("", "this rank has had a Session before, and MPI starts only once",
                        "make one Session, and keep it for all nets and solvers");
  }
  if (world.rank != 0 && logging == Logging::kProgress) FLAGS_minloglevel = google::GLOG_WARNING;
  return world;
}

std::optional<int> ThreadsOf(const SessionOptions& options) {
  return options.threads == 0 ? std::nullopt : std::optional(options.threads);
}

}  // namespace

Session::Impl::Impl(const SessionOptions& options)
    : Impl(options, StartLogAndDetectWorld(options)) {}

Session::Impl::Impl(const SessionOptions& options, const World& world)
    : options_(JobOptionsOf(options)),
      cores_(ClaimCores(world, ThreadsOf(options))),
      team_(world, cores_, JoinOptionsOf(options)) {
  cores_ = SettleCores(team_, cores_, world.host_size, ThreadsOf(options));
  options_.device.cpu.threads = cores_.threads;
  Together([&] {
    RequireSameSettings(team_,
                        {{"SessionOptions::precision", options.precision},
                         {"SessionOptions::reduce", options.reduce}},
                        "give all ranks the same options");
  });
}

void Session::Impl::Together(const std::function<void()>& work) {
  team_.queue();  // It throws in a fork of one of several ranks.
  if (failed_) {
    throw doppio::Error("", "a rank has failed before, which ended the session",
                        "let the program end after the first error");
  }
  const auto end_session = [this](bool failed_here) {
    if (team_.size() == 1) return;
    failed_ = true;
    team_.AgreeOnFailure(failed_here);
  };
  try {
    work();
    team_.Barrier();
  } catch (const PeerFailure&) {
    end_session(/*failed_here=*/false);
    throw;
  } catch (...) {
    end_session(/*failed_here=*/true);
    throw;
  }
}

SessionJob::SessionJob(std::shared_ptr<Session::Impl> session, const BatchOptions& batch)
    : session_(std::move(session)),
      opened_(session_->team(), WithBatch(session_->job_options(), batch)) {}

void SessionJob::BeforeEdit() {
  job().BeforeWeightsChange();
  edited_ = true;
}

void SessionJob::ShareEdits() {
  double editors = std::exchange(edited_, false) ? 1 : 0;
  if (job().team.size() == 1) return;
  job().team.Sum({&editors, 1});
  if (editors == 0) return;
  job().BeforeWeightsChange();
  std::vector<float> values = job().device.Read(Space::kParameters, {0, job().parameters.floats()});
  ShareWithAllRanks(job(), Space::kParameters, values);
}

void SessionJob::RequireSound() const {
  if (!failed_) return;
  throw doppio::Error("", "an earlier run of this net or solver has failed",
                      "remove the cause of that error, and load it again");
}

void SessionJob::Run(const std::function<void()>& work) {
  RequireSound();
  failed_ = true;
  session_->Together(work);
  failed_ = false;
}

void SessionJob::Save(const std::function<void()>& work) {
  RequireSound();
  session_->Together(work);
}

void SessionJob::SaveAtEnd(BatchFiles& files) const noexcept {
  try {
    if (!failed_) files.Save();
  } catch (const std::exception& failure) {
    LOG(ERROR) << failure.what();
  }
}

Session::Session(const SessionOptions& options)
    : impl_(Public([&] { return std::make_shared<Impl>(options); })) {}

int Session::rank() const { return impl_->team().rank(); }

int Session::ranks() const { return impl_->team().size(); }

}  // namespace doppio::api
