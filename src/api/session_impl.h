#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "api/weight_keeper.h"
#include "base/error.h"
#include "doppio/session.h"
#include "runtime/batch_files.h"
#include "runtime/devices.h"
#include "runtime/job.h"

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
  // `gpu_setting` names the source of `options.gpu` in messages.
  Impl(const SessionOptions& options, const char* gpu_setting);

  Team& team() { return team_; }
  bool on_gpu() const { return !device_.gpu_list.empty(); }
  // A device of its own for each job, since a device holds one set of parameters. A collective.
  OpenedDevice OpenDevice(bool reproducible);

  // For work that the ranks do together. If it fails on one, all throw, now or in their next such
  // call, and the session is over. One rank alone may go on.
  void Together(const std::function<void()>& work);

 private:
  Impl(const SessionOptions& options, const char* gpu_setting, const World& world);

  CoreShare cores_;
  DeviceRequest device_;
  Team team_;
  bool failed_ = false;
};

// A Job with the device and the session that it needs.
class OpenJob {
 public:
  explicit OpenJob(std::shared_ptr<Session::Impl> session, const BatchOptions& batch = {});

  Job& job() { return job_; }
  WeightKeeper& weights() { return weights_; }

  // For work that moves the job on. A failure may leave it between two steps, so it ends the job.
  void Run(const std::function<void()>& work);
  // For work that only writes files, and so may be tried again.
  void Save(const std::function<void()>& work);
  // For destructors: saves the files unless the job has failed, and only logs its own failure.
  void SaveAtEnd(BatchFiles& files) const noexcept;

 private:
  void RequireSound() const;

  std::shared_ptr<Session::Impl> session_;
  OpenedDevice device_;
  Job job_;
  WeightKeeper weights_{job_};
  bool failed_ = false;
};

}  // namespace doppio::api
