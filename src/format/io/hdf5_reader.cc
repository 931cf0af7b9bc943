#include "format/io/hdf5_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <new>
#include <type_traits>
#include <utility>

#include "base/utf8.h"

namespace doppio {
namespace {

// The most that deflate can shrink data by. It bounds the memory that a damaged shape can claim.
constexpr int64_t kMaxCompression = 1032;

herr_t CollectName(hid_t /*group*/, const char* name, const H5L_info_t* link, void* names) {
  if (link->type == H5L_TYPE_EXTERNAL) return -1;  // It would open another file.
  try {
    static_cast<std::vector<std::string>*>(names)->emplace_back(name);
  } catch (const std::bad_alloc&) {
    return -1;  // An exception must not pass through C.
  }
  return 0;
}

bool ReadAll(const Hdf5Handle& dataset, hid_t type, void* values) {
  return (H5Tget_class(type) == H5T_STRING || HoldsNumbers(dataset)) &&
         H5Dread(dataset.id(), type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values) >= 0;
}

}  // namespace

Hdf5Reader::Hdf5Reader(InputFile& file, FileKind kind)
    : input_(file), file_(OpenHdf5Image(file.content)) {
  if (!file_.valid()) throw WrongKind(input_, kind, kind);
  if (const FileKind found = FindKind(); found != kind) throw WrongKind(input_, found, kind);
}

bool Hdf5Reader::Has(const std::string& name) const {
  const htri_t exists = H5Lexists(file_.id(), name.c_str(), H5P_DEFAULT);
  Require(exists >= 0, name);
  return exists > 0;
}

int64_t Hdf5Reader::CountMembers(const std::string& group) const {
  H5G_info_t info{};
  Require(H5Gget_info_by_name(file_.id(), group.c_str(), &info, H5P_DEFAULT) >= 0, group);
  return static_cast<int64_t>(info.nlinks);
}

std::vector<Hdf5Reader::Entry> Hdf5Reader::ListRecursively(const std::string& group) const {
  const Hdf5Handle top(H5Gopen2(file_.id(), group.c_str(), H5P_DEFAULT));
  std::vector<std::string> names;
  // The links are visited in stored order: HDF5 1.10 frees stray pointers when it fails to sort a
  // damaged group.
  Require(H5Lvisit(top.id(), H5_INDEX_NAME, H5_ITER_NATIVE, CollectName, &names) >= 0, group);
  std::ranges::sort(names);
  std::vector<Entry> entries;
  for (const std::string& name : names) {
    const Hdf5Handle object(H5Oopen(top.id(), name.c_str(), H5P_DEFAULT));
    Require(object.valid(), fmt::format("{}/{}", group, name));
    entries.push_back({name, H5Iget_type(object.id()) == H5I_GROUP});
  }
  return entries;
}

StoredBlob Hdf5Reader::ReadBlob(const std::string& name) const {
  const Hdf5Handle dataset = OpenDataset(name);
  StoredBlob blob{.shape = ShapeOf(dataset, name)};
  blob.data.resize(blob.shape.Count());
  Require(blob.data.empty() || ReadAll(dataset, H5T_NATIVE_FLOAT, blob.data.data()), name);
  return blob;
}

template <typename T>
T Hdf5Reader::ReadInteger(const std::string& name) const {
  const Hdf5Handle dataset = OpenDataset(name);
  std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t> value = 0;
  const hid_t type = std::is_signed_v<T> ? H5T_NATIVE_INT64 : H5T_NATIVE_UINT64;
  Require(ShapeOf(dataset, name).Count() == 1 && ReadAll(dataset, type, &value), name);
  Require(std::in_range<T>(value), name);
  return static_cast<T>(value);
}

template int32_t Hdf5Reader::ReadInteger(const std::string&) const;
template int64_t Hdf5Reader::ReadInteger(const std::string&) const;
template uint64_t Hdf5Reader::ReadInteger(const std::string&) const;

std::string Hdf5Reader::ReadString(const std::string& name) const {
  const Hdf5Handle dataset = OpenDataset(name);
  const Hdf5Handle type(H5Dget_type(dataset.id()));
  const size_t size = H5Tget_size(type.id());
  Require(H5Tget_class(type.id()) == H5T_STRING && H5Tis_variable_str(type.id()) == 0 &&
              size <= input_.content.size() && ShapeOf(dataset, name).Count() == 1,
          name);
  std::string value(size, '\0');
  Require(ReadAll(dataset, type.id(), value.data()), name);
  return value.substr(0, value.find('\0'));
}

void Hdf5Reader::Require(bool holds, const std::string& name) const {
  if (!holds) {
    throw input_.Fault(
        fmt::format("the HDF5 object \"{}\" is missing, damaged or not as Caffe writes it",
                    Printable(name)),
        "download or copy the file again, or use an earlier snapshot");
  }
}

FileKind Hdf5Reader::FindKind() const {
  if (Has("iter")) return FileKind::kSolverState;
  if (!Has("data")) return FileKind::kHdf5;
  // In a file of training data, "data" is a dataset.
  const Hdf5Handle data(H5Oopen(file_.id(), "data", H5P_DEFAULT));
  Require(data.valid(), "data");
  return H5Iget_type(data.id()) == H5I_GROUP ? FileKind::kWeights : FileKind::kHdf5;
}

Hdf5Handle Hdf5Reader::OpenDataset(const std::string& name) const {
  Hdf5Handle dataset(H5Dopen2(file_.id(), name.c_str(), H5P_DEFAULT));
  Require(dataset.valid(), name);
  return dataset;
}

Shape Hdf5Reader::ShapeOf(const Hdf5Handle& dataset, const std::string& name) const {
  const Hdf5Handle space(H5Dget_space(dataset.id()));
  const int rank = H5Sget_simple_extent_ndims(space.id());
  Require(rank >= 0 && H5Sget_simple_extent_type(space.id()) != H5S_NULL, name);
  std::vector<hsize_t> dims(rank);
  Require(H5Sget_simple_extent_dims(space.id(), dims.data(), nullptr) >= 0, name);
  Require(std::ranges::all_of(dims, [](hsize_t dim) { return std::in_range<int64_t>(dim); }), name);
  Shape shape(std::vector<int64_t>(dims.begin(), dims.end()));
  Require(shape.Count() <= std::ssize(input_.content) * kMaxCompression, name);
  return shape;
}

}  // namespace doppio
