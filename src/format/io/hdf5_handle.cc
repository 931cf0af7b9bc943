#include "format/io/hdf5_handle.h"

#include <fmt/format.h>

#include <cstring>
#include <memory>
#include <new>

namespace doppio {
namespace {

ForkSafeMutex hdf5_mutex;

void* Resize(size_t size, void* image) {
  std::string& bytes = *static_cast<std::string*>(image);
  try {
    bytes.resize(size);
  } catch (const std::bad_alloc&) {
    return nullptr;  // An exception must not pass through C.
  }
  return bytes.data();
}

// Access properties under which every buffer of HDF5's core driver is `image`.
Hdf5Handle AccessTo(std::string& image) {
  using Op = H5FD_file_image_op_t;
  H5FD_file_image_callbacks_t callbacks = {
      .image_malloc = [](size_t size, Op, void* bytes) { return Resize(size, bytes); },
      .image_memcpy = [](void* to, const void* from, size_t size, Op,
                         void*) { return to == from ? to : std::memcpy(to, from, size); },
      .image_realloc = [](void*, size_t size, Op, void* bytes) { return Resize(size, bytes); },
      .image_free = [](void*, Op, void*) -> herr_t { return 0; },
      .udata_copy = [](void* bytes) { return bytes; },
      .udata_free = [](void*) -> herr_t { return 0; },
      .udata = &image,
  };
  Hdf5Handle access(H5Pcreate(H5P_FILE_ACCESS));
  // Growing by single bytes leaves no padding; the string makes it cheap.
  const bool ready = H5Pset_fapl_core(access.id(), /*increment=*/1, /*backing_store=*/false) >= 0 &&
                     H5Pset_file_image_callbacks(access.id(), &callbacks) >= 0;
  return ready ? std::move(access) : Hdf5Handle();
}

// Returns a file name for `image`. HDF5 looks for the name on disk, so it must not exist there.
// HDF5 also tells open files apart by name, so it must be unique.
std::string NameOf(const std::string& image) {
  return fmt::format("/dev/null/{}", fmt::ptr(&image));
}

}  // namespace

Hdf5Lock LockHdf5() {
  Hdf5Lock lock(hdf5_mutex);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);  // Some builds keep this for each thread.
  return lock;
}

void ResetHdf5LockInFork() { std::construct_at(&hdf5_mutex); }

Hdf5Handle OpenHdf5Image(std::string& image) {
  const Hdf5Lock lock = LockHdf5();
  const Hdf5Handle access = AccessTo(image);
  if (H5Pset_file_image(access.id(), image.data(), image.size()) < 0) return Hdf5Handle();
  return Hdf5Handle(H5Fopen(NameOf(image).c_str(), H5F_ACC_RDONLY, access.id()), LockHdf5());
}

Hdf5Handle CreateHdf5Image(std::string& image) {
  const Hdf5Lock lock = LockHdf5();
  const Hdf5Handle access = AccessTo(image);
#if H5_VERSION_GE(1, 10, 2)
  // The format of HDF5 1.8 is the oldest with checksums on its structure.
  H5Pset_libver_bounds(access.id(), H5F_LIBVER_V18, H5F_LIBVER_V18);
#endif
  const Hdf5Handle creation = TimelessProperties(H5P_FILE_CREATE);
  return Hdf5Handle(H5Fcreate(NameOf(image).c_str(), H5F_ACC_TRUNC, creation.id(), access.id()),
                    LockHdf5());
}

bool HoldsNumbers(const Hdf5Handle& dataset) {
  constexpr size_t kMaxBytes = 16;  // The size of a long double.
  const Hdf5Handle type(H5Dget_type(dataset.id()));
  const H5T_class_t kind = H5Tget_class(type.id());
  if (kind != H5T_FLOAT && kind != H5T_INTEGER) return false;
  const size_t bytes = H5Tget_size(type.id());
  const size_t bits = 8 * bytes;
  const size_t precision = H5Tget_precision(type.id());
  if (bytes > kMaxBytes || precision == 0 || H5Tget_offset(type.id()) + precision > bits) {
    return false;
  }
  if (kind == H5T_INTEGER) return true;
  size_t sign = 0;
  size_t exponent = 0;
  size_t exponent_bits = 0;
  size_t mantissa = 0;
  size_t mantissa_bits = 0;
  return H5Tget_fields(type.id(), &sign, &exponent, &exponent_bits, &mantissa, &mantissa_bits) >=
             0 &&
         sign < bits && exponent + exponent_bits <= bits && mantissa + mantissa_bits <= bits;
}

Hdf5Handle TimelessProperties(hid_t property_class) {
  Hdf5Handle properties(H5Pcreate(property_class));
  return H5Pset_obj_track_times(properties.id(), false) >= 0 ? std::move(properties) : Hdf5Handle();
}

}  // namespace doppio
