#pragma once

#include <functional>
#include <memory>
#include <string_view>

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
  } catch (const PeerFailure& failure) {
    throw PublicError("", failure.what(), "see the error of that rank");
  }
}

class Session::Impl {
 public:
  explicit Impl(const SessionOptions& options);

  Team& team() { return team_; }
  // The options that all jobs of the session share. Each job has its own batch options.
  const JobOptions& job_options() const { return options_; }

  // Runs `work`, which all ranks do together. If it fails on one rank, all ranks throw, now or in
  // their next call of Together, and the session is over. A session of one rank may go on.
  void Together(const std::function<void()>& work);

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

  // Call it before this rank alone changes its weights.
  void BeforeEdit();
  // A collective. If any rank has edited its weights, all get those of rank 0.
  void ShareEdits();

  // Runs `work` that advances the job. A failure may leave the job between two steps, so it ends
  // the job.
  void Run(const std::function<void()>& work);
  // Runs `work` that only writes files, and so may be tried again after a failure.
  void Save(const std::function<void()>& work);
  // For destructors: saves the files unless the job has failed, and only logs its own failure.
  void SaveAtEnd(BatchFiles& files) const noexcept;

 private:
  void RequireSound() const;

  std::shared_ptr<Session::Impl> session_;
  OpenJob opened_;
  bool edited_ = false;
  bool failed_ = false;
};

}  // namespace doppio::api
