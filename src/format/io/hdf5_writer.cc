#include "format/io/hdf5_writer.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <utility>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "format/io/atomic_file.h"

namespace doppio {

Hdf5Writer::Hdf5Writer(std::string path, int64_t expected_bytes) : path_(std::move(path)) {
  image_.reserve(expected_bytes);
  file_ = CreateHdf5Image(image_);
  Require(file_.valid(), "/");
}

void Hdf5Writer::AddGroup(const std::string& name) {
  // The groups are made one by one, since those that HDF5 makes on its own would carry a timestamp.
  std::string group;
  for (const std::string& part : Split(name, '/')) {
    group += "/" + part;
    if (H5Lexists(file_.id(), group.c_str(), H5P_DEFAULT) > 0) continue;
    const Hdf5Handle properties = TimelessProperties(H5P_GROUP_CREATE);
    Hdf5Handle made(
        H5Gcreate2(file_.id(), group.c_str(), H5P_DEFAULT, properties.id(), H5P_DEFAULT));
    Require(made.Close(), group);
  }
}

void Hdf5Writer::AddFloats(const std::string& name, const Shape& shape,
                           std::span<const float> values) {
  CHECK_EQ(shape.Count(), std::ssize(values));
  AddDataset(name, H5T_NATIVE_FLOAT, shape, values.data());
}

void Hdf5Writer::AddInteger(const std::string& name, int32_t value) {
  AddDataset(name, H5T_NATIVE_INT32, {1}, &value);
}

void Hdf5Writer::AddInteger(const std::string& name, int64_t value) {
  AddDataset(name, H5T_NATIVE_INT64, {1}, &value);
}

void Hdf5Writer::AddInteger(const std::string& name, uint64_t value) {
  AddDataset(name, H5T_NATIVE_UINT64, {1}, &value);
}

void Hdf5Writer::AddString(const std::string& name, const std::string& value) {
  const Hdf5Handle type(H5Tcopy(H5T_C_S1));
  Require(H5Tset_size(type.id(), value.size() + 1) >= 0, name);  // Caffe relies on the final NUL.
  AddDataset(name, type.id(), Shape(), value.c_str());
}

std::string Hdf5Writer::Finish() {
  Require(H5Fflush(file_.id(), H5F_SCOPE_LOCAL) >= 0 && file_.Close(), "/");
  return std::move(image_);
}

void Hdf5Writer::Save() { WriteFileAtomically(path_, Finish()); }

void Hdf5Writer::AddDataset(const std::string& name, hid_t type, const Shape& shape,
                            const void* values) {
  AddGroup(name.substr(0, name.rfind('/') + 1));
  const std::vector<hsize_t> dims(shape.dims().begin(), shape.dims().end());
  const Hdf5Handle space(H5Screate_simple(shape.rank(), dims.data(), nullptr));
  const Hdf5Handle properties = TimelessProperties(H5P_DATASET_CREATE);
  Hdf5Handle dataset(H5Dcreate2(file_.id(), name.c_str(), type, space.id(), H5P_DEFAULT,
                                properties.id(), H5P_DEFAULT));
  Require(H5Dwrite(dataset.id(), type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values) >= 0, name);
  Require(dataset.Close(), name);
}

void Hdf5Writer::Require(bool succeeded, const std::string& name) const {
  if (!succeeded) {
    throw Error(path_, fmt::format("HDF5 could not store \"{}\"", name),
                "free some memory, or set snapshot_format: BINARYPROTO in the solver");
  }
}

}  // namespace doppio
