#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "format/io/file_lock.h"
#include "format/weights/snapshot_series.h"

namespace doppio {

// One process's sole right to write the snapshots of a prefix, and the record of the run that was
// last started there. Solvers of one process share it, since a script may hold two at a time.
class PrefixClaim {
 public:
  // Waits for a job that is writing its last snapshot, and then removes what killed ones have
  // left. `where` is the setting that gave the prefix. Throws Error if another job runs there.
  PrefixClaim(const SnapshotSeries& series, const std::string& where);

  // False on a file system without locks.
  bool is_exclusive() const { return lock_->is_exclusive(); }
  int descriptor() const { return lock_->descriptor(); }

  // Makes this the run that --resume continues. All three throw Error.
  void Start(const proto::Run& run, bool has_saved);
  // Any thread, or a Standby, may call these two after Start.
  void NoteSaved();
  void NoteEnding();

 private:
  void Write() const;

  std::shared_ptr<FileLock> lock_;
  std::string run_text_;
  std::atomic<bool> saved_ = false;
  std::atomic<bool> ending_ = false;
};

// None if no run has been started under the prefix, or its snapshots were copied without the file.
std::optional<proto::Claim> ReadClaim(const SnapshotSeries& series);

}  // namespace doppio
