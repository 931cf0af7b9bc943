#include <glog/logging.h>

#include <atomic>
#include <cerrno>
#include <exception>
#include <mutex>
#include <optional>
#include <utility>

#include "api/session_impl.h"
#include "base/logging.h"
#include "comm/join/binding.h"
#include "comm/reduce_options.h"

namespace doppio::api {
namespace {

// Starts the log, and finds the process's place.
World Arrive(Logging logging) {
  static std::once_flag log_started;
  if (logging != Logging::kAsSetUp) {
    std::call_once(log_started, StartLogging, program_invocation_name);
    FLAGS_minloglevel = logging == Logging::kWarnings ? google::GLOG_WARNING : google::GLOG_INFO;
  }
  World world = DetectWorld();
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

Session::Impl::Impl(const SessionOptions& options, const char* gpu_setting)
    : Impl(options, gpu_setting, Arrive(options.logging)) {}

Session::Impl::Impl(const SessionOptions& options, const char* gpu_setting, const World& world)
    : cores_(ClaimCores(world, ThreadsOf(options))),
      device_{.gpu_flag = options.gpu.empty() ? "" : gpu_setting,
              .gpu_list = options.gpu,
              .cpu = {.threads = cores_.threads}},
      team_(world, cores_) {
  if (!AgreeOnBinding(team_)) return;
  cores_ = ClaimCores(team_.world(), ThreadsOf(options));
  team_.UseCores(cores_);
  device_.cpu.threads = cores_.threads;
}

OpenedDevice Session::Impl::OpenDevice(bool reproducible) {
  OpenedDevice opened = doppio::OpenDevice(team_, device_);
  ConnectDevice(team_, opened, {}, reproducible);
  LOG(INFO) << "Using " << opened.device->Describe();
  return opened;
}

void Session::Impl::Together(const std::function<void()>& work) {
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

OpenJob::OpenJob(std::shared_ptr<Session::Impl> session, const BatchOptions& batch)
    : session_(std::move(session)),
      device_(session_->OpenDevice(batch.reproducible)),
      job_{.team = session_->team(),
           .device = *device_.device,
           .batch = batch,
           .tree = device_.tree.get(),
           .device_kind = device_.kind} {}

void OpenJob::RequireSound() const {
  if (!failed_) return;
  throw doppio::Error("", "an earlier run of this net or solver has failed",
                      "remove the cause of that error, and load it again");
}

void OpenJob::Run(const std::function<void()>& work) {
  RequireSound();
  failed_ = true;
  session_->Together(work);
  failed_ = false;
}

void OpenJob::Save(const std::function<void()>& work) {
  RequireSound();
  session_->Together(work);
}

void OpenJob::SaveAtEnd(BatchFiles& files) const noexcept {
  try {
    if (!failed_) files.Save();
  } catch (const std::exception& failure) {
    LOG(ERROR) << failure.what();
  }
}

Session::Session(const SessionOptions& options)
    : impl_(Public([&] { return std::make_shared<Impl>(options, "SessionOptions::gpu"); })) {}

int Session::rank() const { return impl_->team().rank(); }

int Session::ranks() const { return impl_->team().size(); }

}  // namespace doppio::api
