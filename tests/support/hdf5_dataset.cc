#include "support/hdf5_dataset.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "format/io/hdf5_handle.h"

namespace doppio::test {

StoredBlob ReadHdf5Dataset(const std::string& path, const char* name) {
  const Hdf5Handle file(H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT));
  const Hdf5Handle dataset(H5Dopen2(file.id(), name, H5P_DEFAULT));
  const Hdf5Handle space(H5Dget_space(dataset.id()));
  EXPECT_TRUE(space.valid()) << path << " has no " << name;
  if (!space.valid()) return {};
  std::vector<hsize_t> dims(H5Sget_simple_extent_ndims(space.id()));
  H5Sget_simple_extent_dims(space.id(), dims.data(), nullptr);
  StoredBlob blob{.shape = Shape(std::vector<int64_t>(dims.begin(), dims.end()))};
  blob.data.resize(blob.shape.Count());
  EXPECT_GE(
      H5Dread(dataset.id(), H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, blob.data.data()), 0);
  return blob;
}

}  // namespace doppio::test
