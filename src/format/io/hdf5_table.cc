#include "format/io/hdf5_table.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <limits>
#include <new>
#include <span>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "base/utf8.h"
#include "format/io/hdf5_handle.h"
#include "format/io/input_path.h"

namespace doppio {
namespace {

constexpr size_t kCacheSlots = 12421;  // A prime, as HDF5 advises.
constexpr int64_t kMaxRowValues = std::numeric_limits<int32_t>::max();

Hdf5Handle OpenFile(const std::string& path, int64_t cache_bytes) {
  const Hdf5Handle access(H5Pcreate(H5P_FILE_ACCESS));
#if H5_VERSION_GE(1, 12, 1) || (H5_VERSION_GE(1, 10, 7) && !H5_VERSION_GE(1, 12, 0))
  // Network file systems refuse locks, or block on them.
  H5Pset_file_locking(access.id(), /*use_file_locking=*/false, /*ignore_when_disabled=*/true);
#endif
  H5Pset_cache(access.id(), 0, kCacheSlots, cache_bytes, /*rdcc_w0=*/0);
  // The default reads 64 KiB for each small row of a shuffled batch.
  H5Pset_sieve_buf_size(access.id(), 4096);
  return Hdf5Handle(H5Fopen(path.c_str(), H5F_ACC_RDONLY, access.id()));
}

Error OpenFault(const std::string& path) {
  std::error_code ignored;
  if (access(path.c_str(), R_OK) != 0) {
    const std::string reason = std::generic_category().message(errno);
    return {"", fmt::format("cannot read \"{}\": {}", Printable(path), reason),
            "check the path; " + WhereRelativePathsStart()};
  }
  if (!Hdf5Table::IsHdf5File(path)) {
    return {"", fmt::format("\"{}\" is not an HDF5 file", path), "list only HDF5 files"};
  }
  return {"",
          fmt::format("\"{}\" is damaged or cut short (it has {} bytes)", path,
                      std::filesystem::file_size(path, ignored)),
          "copy or write the file again, and close it before training"};
}

herr_t CollectPrintableName(hid_t /*group*/, const char* name, const H5L_info_t* /*link*/,
                            void* names) {
  try {
    static_cast<std::vector<std::string>*>(names)->push_back(Printable(name));
  } catch (const std::bad_alloc&) {
    return -1;  // An exception must not pass through C.
  }
  return 0;
}

Error MissingDataset(const Hdf5Handle& file, const std::string& path, const std::string& name) {
  constexpr size_t kMostShown = 20;
  std::vector<std::string> names;
  H5Literate(file.id(), H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, CollectPrintableName, &names);
  std::erase(names, name);
  const std::span shown(names.data(), std::min(names.size(), kMostShown));
  return {"", fmt::format(R"("{}" has no readable dataset "{}")", path, name),
          SuggestWord(name, names,
                      fmt::format("name each top after a dataset; the file also has [{}]",
                                  fmt::join(shown, ", ")))};
}

Error DatasetFault(const std::string& path, const std::string& name, std::string_view problem,
                   std::string_view fix) {
  return {"", fmt::format(R"(dataset "{}" of "{}" {})", name, path, problem), fix};
}

Shape ShapeOf(const Hdf5Handle& dataset, const std::string& path, const std::string& name) {
  if (!HoldsNumbers(dataset)) {
    throw DatasetFault(path, name, "does not hold numbers", "write it as float32");
  }
  const Hdf5Handle space(H5Dget_space(dataset.id()));
  std::vector<hsize_t> dims(std::max(0, H5Sget_simple_extent_ndims(space.id())));
  H5Sget_simple_extent_dims(space.id(), dims.data(), nullptr);
  Shape shape(std::vector<int64_t>(dims.begin(), dims.end()));
  if (shape.rank() == 0 || std::ranges::min(shape.dims()) < 0 || shape.CountFrom(1) == 0 ||
      shape.CountFrom(1) > kMaxRowValues) {
    throw DatasetFault(
        path, name, "is " + shape.ToString(),
        fmt::format("let its first axis count the records, of 1 to {} values each", kMaxRowValues));
  }
  return shape;
}

// The first filter of the dataset that this HDF5 lacks, or a negative number.
H5Z_filter_t MissingFilter(const Hdf5Handle& dataset) {
  const Hdf5Handle creation(H5Dget_create_plist(dataset.id()));
  for (int i = 0; i < H5Pget_nfilters(creation.id()); ++i) {
    const H5Z_filter_t filter =
        H5Pget_filter2(creation.id(), i, nullptr, nullptr, nullptr, 0, nullptr, nullptr);
    if (H5Zfilter_avail(filter) <= 0) return filter;
  }
  return -1;
}

}  // namespace

struct Hdf5Table::Handles {
  Hdf5Handle file;
  std::vector<Hdf5Handle> datasets;
  Hdf5Handle transfer{H5Pcreate(H5P_DATASET_XFER)};
  int64_t buffer_bytes = 0;  // The size of its conversion buffer.
};

bool Hdf5Table::IsHdf5File(const std::string& path) {
  std::error_code ignored;
  const Hdf5Lock lock = LockHdf5();
  return std::filesystem::is_regular_file(path, ignored) && H5Fis_hdf5(path.c_str()) > 0;
}

std::vector<std::string> Hdf5Table::TopLevelNames(const std::string& path) {
  const Hdf5Lock lock = LockHdf5();
  const Hdf5Handle file = OpenFile(path, /*cache_bytes=*/0);
  std::vector<std::string> names;
  H5Literate(file.id(), H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, CollectPrintableName, &names);
  for (std::string& name : names) {
    const Hdf5Handle object(H5Oopen(file.id(), name.c_str(), H5P_DEFAULT));
    if (H5Iget_type(object.id()) == H5I_GROUP) name += '/';
  }
  std::ranges::sort(names);
  return names;
}

Hdf5Table::Hdf5Table(std::string path, const std::vector<std::string>& datasets,
                     int64_t cache_bytes)
    : path_(std::move(path)), names_(datasets) {
  const Hdf5Lock lock = LockHdf5();
  // The handles are local at first, so that after an error they are closed under the lock.
  auto handles = std::make_unique<Handles>();
  if (IsHdf5File(path_)) handles->file = OpenFile(path_, cache_bytes / std::ssize(datasets));
  if (!handles->file.valid()) throw OpenFault(path_);
  for (const std::string& name : datasets) {
    const Hdf5Handle& dataset =
        handles->datasets.emplace_back(H5Dopen2(handles->file.id(), name.c_str(), H5P_DEFAULT));
    if (!dataset.valid()) throw MissingDataset(handles->file, path_, name);
    const Shape shape = ShapeOf(dataset, path_, name);
    if (row_shapes_.empty()) rows_ = shape[0];
    if (shape[0] != rows_) {
      throw DatasetFault(
          path_, name, fmt::format("has {} rows, but \"{}\" has {}", shape[0], datasets[0], rows_),
          "give all datasets one row for each record, along their first axis");
    }
    if (const H5Z_filter_t filter = MissingFilter(dataset); filter >= 0) {
      throw DatasetFault(path_, name, fmt::format("needs filter {}, which this HDF5 lacks", filter),
                         "write it with gzip or without compression, or set HDF5_PLUGIN_PATH");
    }
    row_shapes_.push_back(shape.Axes(1, shape.rank()));
  }
  handles_ = std::move(handles);
}

Hdf5Table::~Hdf5Table() {
  const Hdf5Lock lock = LockHdf5();
  handles_.reset();
}

void Hdf5Table::Read(int dataset, int64_t first_row, int64_t count, float* values) const {
  const Shape shape = Shape{count}.Append(row_shapes_[dataset]);
  const std::vector<hsize_t> dims(shape.dims().begin(), shape.dims().end());
  std::vector<hsize_t> start(dims.size());
  start[0] = first_row;
  const Hdf5Lock lock = LockHdf5();
  const hid_t id = handles_->datasets[dataset].id();
  const Hdf5Handle part(H5Dget_space(id));
  const Hdf5Handle memory(H5Screate_simple(shape.rank(), dims.data(), nullptr));
  // To convert another type, HDF5 clears a buffer at each call, by default one of 1 MiB.
  constexpr int64_t kWidestNumber = 16;
  const int64_t bytes = std::min<int64_t>(shape.Count() * kWidestNumber, 1 << 20);
  const hid_t transfer = handles_->transfer.id();
  if (bytes > handles_->buffer_bytes && H5Pset_buffer(transfer, bytes, nullptr, nullptr) >= 0) {
    handles_->buffer_bytes = bytes;
  }
  if (H5Sselect_hyperslab(part.id(), H5S_SELECT_SET, start.data(), nullptr, dims.data(), nullptr) <
          0 ||
      H5Dread(id, H5T_NATIVE_FLOAT, memory.id(), part.id(), transfer, values) < 0) {
    throw DatasetFault(
        path_, names_[dataset],
        fmt::format("cannot be read at rows {} to {}", first_row, first_row + count - 1),
        "copy or write the file again, and do not change it during training");
  }
}

}  // namespace doppio
