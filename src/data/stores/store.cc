#include "data/stores/store.h"

#include <fmt/core.h>

#include <filesystem>
#include <system_error>

#include "base/text.h"
#include "data/stores/leveldb_store.h"
#include "data/stores/lmdb_store.h"
#include "format/io/input_path.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kGiveAStore = "give the folder of an LMDB or a LevelDB";

// Returns the type of the file at `path`. A path that may not be examined throws Error, so that it
// is not reported as missing.
fs::file_type TypeOf(const fs::path& path, const StoreOrigin& origin) {
  std::error_code error;
  const fs::file_type type = fs::status(path, error).type();
  if (error && type != fs::file_type::not_found) {
    throw origin.Fault("cannot be read: " + error.message(),
                       "check the permissions of the store and of the folders above it");
  }
  return type;
}

}  // namespace

Error StoreOrigin::Fault(std::string_view problem, std::string_view fix) const {
  std::error_code ignored;
  const fs::path full = fs::current_path(ignored) / path;
  const std::string cause = fmt::format("store \"{}\" {}", full.string(), problem);
  return layer ? layer->Fault(cause, fix) : Error("", cause, fix);
}

Backend ParseBackend(std::string_view name, std::string_view where) {
  for (const Backend backend : {Backend::kLmdb, Backend::kLevelDb}) {
    if (name == NameOf(backend)) return backend;
  }
  throw Error(where, fmt::format("unknown back end \"{}\"", name),
              SuggestWord(name, {"lmdb", "leveldb"}, "use lmdb or leveldb"));
}

std::string_view NameOf(Backend backend) { return backend == Backend::kLmdb ? "lmdb" : "leveldb"; }

// LMDB comes first: Caffe leaves LevelDB's files in an LMDB that it was told is a LevelDB.
std::optional<Backend> BackendIn(const std::string& folder) {
  std::error_code ignored;
  if (fs::is_regular_file(fs::path(folder) / "data.mdb", ignored)) return Backend::kLmdb;
  if (fs::is_regular_file(fs::path(folder) / "CURRENT", ignored)) return Backend::kLevelDb;
  return std::nullopt;
}

std::unique_ptr<Store> OpenStore(const StoreOrigin& given, Access access) {
  StoreOrigin origin = given;
  origin.path = FindInput(given.path);
  if (origin.path.empty()) throw origin.Fault("has an empty name", kGiveAStore);
  const fs::path path = origin.path;
  const fs::file_type type = TypeOf(path, origin);
  if (type == fs::file_type::not_found) {
    throw origin.Fault("does not exist",
                       "create it, or correct the path; " + WhereRelativePathsStart());
  }
  if (type == fs::file_type::regular) {
    if (path.extension() != ".mdb" && BackendIn(path.parent_path()) == Backend::kLevelDb) {
      throw origin.Fault("is one file of a LevelDB", "give its folder");
    }
    return OpenLmdbStore(origin, path, access);
  }
  if (TypeOf(path / "data.mdb", origin) == fs::file_type::regular) {
    return OpenLmdbStore(origin, path / "data.mdb", access);
  }
  if (BackendIn(path) == Backend::kLevelDb) return OpenLevelDbStore(origin);
  throw origin.Fault("holds no data.mdb (LMDB) and no CURRENT (LevelDB)", kGiveAStore);
}

}  // namespace doppio
