#include "data/store.h"

#include <fmt/core.h>

#include <filesystem>
#include <system_error>

#include "data/lmdb_store.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;

// A path that may not be looked at is an error of its own, not a missing one.
fs::file_type TypeOf(const fs::path& path, const StoreOrigin& origin) {
  std::error_code error;
  const fs::file_type type = fs::status(path, error).type();
  if (error && type != fs::file_type::not_found) {
    throw origin.Fault("cannot be read: " + error.message(),
                       "check the permissions of the store and of the folders above it");
  }
  return type;
}

fs::path FindLmdbFile(const StoreOrigin& origin) {
  fs::path path = origin.path;
  const fs::file_type type = TypeOf(path, origin);
  if (type == fs::file_type::not_found) {
    throw origin.Fault("does not exist",
                       "create it, or correct the path; a relative one starts at the working "
                       "directory");
  }
  if (type == fs::file_type::regular) return path;
  if (TypeOf(path / "data.mdb", origin) == fs::file_type::regular) return path / "data.mdb";
  if (TypeOf(path / "CURRENT", origin) == fs::file_type::regular) {
    throw origin.Fault("is a LevelDB, which is not supported yet",
                       "convert the data again with --backend=lmdb");
  }
  throw origin.Fault("holds no data.mdb", "give the folder of an LMDB");
}

}  // namespace

Error StoreOrigin::Fault(std::string_view problem, std::string_view fix) const {
  std::error_code ignored;
  const fs::path full = fs::current_path(ignored) / path;
  const std::string cause = fmt::format("store \"{}\" {}", full.string(), problem);
  return layer ? layer->Fault(cause, fix) : Error("", cause, fix);
}

std::unique_ptr<Store> OpenStore(const StoreOrigin& origin, Access access) {
  if (origin.path.empty()) throw origin.Fault("has an empty name", "give the folder of an LMDB");
  return OpenLmdbStore(origin, FindLmdbFile(origin), access);
}

void ExpectSupportedBackend(std::string_view backend, std::string_view where) {
  if (backend == "lmdb") return;
  const std::string cause = backend == "leveldb" ? "the leveldb back end is not supported yet"
                                                 : fmt::format("unknown back end \"{}\"", backend);
  throw Error(where, cause, "use lmdb");
}

}  // namespace doppio
