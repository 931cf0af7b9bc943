#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "doppio/session.h"
#include "runtime/batch_files.h"
#include "runtime/open_job.h"

namespace doppio::api {

inline Error PublicError(std::string_view where, std::string_view cause, std::string_view fix) {
  return Error(doppio::Error(where, cause, fix).what());
}

// Calls `action`, and turns our exceptions into the public one.
template <typename Action>
auto Public(Action action) {
  try {
    return action();
  } catch (const doppio::Error& error) {
    throw Error(error.what());
  }
}

class Session::Impl {
 public:
  explicit Impl(const SessionOptions& options);
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl();

  Team& team() { return team_; }
  // The options that all jobs of the session share. Each job has its own batch options.
  JobOptions& job_options() { return options_; }

  // Runs `work`, which all ranks do together for the public method `call`. If it fails on one
  // rank, all ranks throw its error, and the session is over. A session of one rank may go on.
  void Together(std::string_view call, const std::function<void()>& work);
  // A collective, which throws on all ranks unless they all give the same `call`.
  void AgreeOnCall(std::string_view call);

 private:
  Impl(const SessionOptions& options, const World& world);

  JobOptions options_;
  CoreShare cores_;
  Team team_;
  bool failed_ = false;
};

// A job of a session. Each has a device of its own, since a device holds one set of parameters.
class SessionJob {
 public:
  explicit SessionJob(std::shared_ptr<Session::Impl> session, const BatchOptions& batch = {});

  Job& job() { return opened_.job(); }

  Session::Impl& session() { return *session_; }

  // Throws unless Run may begin.
  void RequireMayRun(std::string_view call) const;
  // Runs `work` that advances the job. A failure may leave the job between two steps, so it ends
  // the job, unless it is the program's own on the only rank.
  void Run(std::string_view call, const std::function<void()>& work);
  // Runs `work` that only writes files, and so may be tried again after a failure.
  void Save(std::string_view call, const std::function<void()>& work);
  // Runs `work` that uses the blobs of this rank alone, and throws the public Error.
  template <typename Work>
  auto RunHere(Work work) {
    return Public([&] {
      RequireNoPass();
      const StateScope scope(state_, State::kInPass);
      return work();
    });
  }
  // Calls the program from within Run, if `callback` is set. It `may_run` the job's nets, or not.
  void CallBack(const std::function<void()>& callback, bool may_run);
  // For destructors: saves the files unless the job has failed, and only logs its own failure.
  void SaveAtEnd(BatchFiles& files) const noexcept;

 private:
  enum class State { kIdle, kInPass, kBeforeUpdate };
  class StateScope {
   public:
    StateScope(State& state, State value) : state_(state), before_(std::exchange(state, value)) {}
    StateScope(const StateScope&) = delete;
    StateScope& operator=(const StateScope&) = delete;
    ~StateScope() { state_ = before_; }

   private:
    State& state_;
    State before_;
  };

  void RequireSound() const;
  void RequireNoPass() const;

  std::shared_ptr<Session::Impl> session_;
  OpenJob opened_;
  State state_ = State::kIdle;
  bool failed_ = false;
};

}  // namespace doppio::api
