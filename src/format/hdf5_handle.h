#pragma once

#include <hdf5.h>

#include <string>
#include <utility>

namespace doppio {

// Owns an HDF5 identifier of any kind. A negative one stands for a call that failed.
class Hdf5Handle {
 public:
  explicit Hdf5Handle(hid_t id = -1) : id_(id) {}
  Hdf5Handle(Hdf5Handle&& other) noexcept : id_(std::exchange(other.id_, -1)) {}
  Hdf5Handle& operator=(Hdf5Handle&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Hdf5Handle() { Close(); }

  hid_t id() const { return id_; }
  bool valid() const { return id_ >= 0; }
  // Returns whether that went well.
  bool Close() { return valid() && H5Idec_ref(std::exchange(id_, -1)) >= 0; }

 private:
  hid_t id_;
};

// Both treat `image` as the whole content of an HDF5 file, without copying it; it must outlive the
// handle. HDF5 never sees the disk, where it would take locks that network file systems refuse
// and could not recover from a failed write. They also turn off HDF5's printing of errors.
Hdf5Handle OpenHdf5Image(std::string& image);
// `image` is complete once the file has been flushed and closed.
Hdf5Handle CreateHdf5Image(std::string& image);

// Creation properties of the given class that keep the time of day out of the file.
Hdf5Handle TimelessProperties(hid_t property_class);

}  // namespace doppio
