#pragma once

#include <hdf5.h>

#include <mutex>
#include <string>
#include <utility>

#include "base/fork.h"

namespace doppio {

using Hdf5Lock = std::unique_lock<ForkSafeMutex>;

// Most builds of HDF5 may be used by one thread of the process at a time, so hold this during every
// call, and while a handle closes. It also turns off HDF5's printing of errors.
Hdf5Lock LockHdf5();
// Resets the HDF5 lock in a child that was forked while the lock was held. The lock records its
// owner as a thread that the child lacks.
void ResetHdf5LockInFork();

// Owns an HDF5 identifier of any kind. A negative one stands for a call that failed.
class Hdf5Handle {
 public:
  explicit Hdf5Handle(hid_t id = -1, Hdf5Lock lock = {}) : id_(id), lock_(std::move(lock)) {}
  Hdf5Handle(Hdf5Handle&& other) noexcept
      : id_(std::exchange(other.id_, -1)), lock_(std::move(other.lock_)) {}
  Hdf5Handle& operator=(Hdf5Handle&& other) noexcept {
    std::swap(id_, other.id_);
    lock_.swap(other.lock_);
    return *this;
  }
  ~Hdf5Handle() { Close(); }

  hid_t id() const { return id_; }
  bool valid() const { return id_ >= 0; }
  // Closes the identifier, and returns whether that succeeded.
  bool Close() { return valid() && H5Idec_ref(std::exchange(id_, -1)) >= 0; }

 private:
  hid_t id_;
  Hdf5Lock lock_;
};

// OpenHdf5Image and CreateHdf5Image treat `image` as the whole content of an HDF5 file, without
// copying it; it must outlive the handle. HDF5 never sees the disk, where it would take locks that
// network file systems refuse and could not recover from a failed write. The handle holds LockHdf5
// until it is destroyed, so keep it on one thread and not for long: HDF5Data layers wait meanwhile.
Hdf5Handle OpenHdf5Image(std::string& image);
// `image` is complete once the file has been flushed and closed.
Hdf5Handle CreateHdf5Image(std::string& image);

// Creation properties of the given class that keep the time of day out of the file.
Hdf5Handle TimelessProperties(hid_t property_class);

// Whether a dataset's type is a sound one of integers or floats. HDF5 trusts a damaged type: it
// allocates gigabytes for one element, or reads bits that lie outside it.
bool HoldsNumbers(const Hdf5Handle& dataset);

}  // namespace doppio
