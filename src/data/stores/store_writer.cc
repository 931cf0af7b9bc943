#include "data/stores/store_writer.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "data/stores/store_sink.h"
#include "format/io/output_guard.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;

void Check(const StoreOrigin& origin, std::error_code error) {
  if (error) throw WriteFault(origin, error.message());
}

// Whether LMDB or LevelDB has written the file. Caffe leaves LOCK and LOG in an LMDB's folder if it
// has tried to open that as a LevelDB.
bool IsFileOfAStore(const fs::path& file) {
  const std::string name = file.filename();
  const auto is = [&](const char* pattern) {
    return fnmatch(pattern, name.c_str(), FNM_EXTMATCH) == 0;
  };
  const auto has = [&](const char* other) {
    std::error_code ignored;
    return fs::exists(file.parent_path() / other, ignored);
  };
  if (is("@(data.mdb|lock.mdb|CURRENT|LOCK)")) return true;
  if (is("LOG?(.old)")) return has("LOCK") || has("CURRENT");
  return (is("MANIFEST-+([0-9])") || is("[0-9][0-9][0-9][0-9][0-9][0-9].@(log|ldb|sst|dbtmp)")) &&
         has("CURRENT");
}

// Returns whether something exists at the store's path. Throws Error if it may not be replaced.
bool CheckPath(const StoreOrigin& origin, IfExists if_exists) {
  std::error_code ignored;
  const fs::file_status status = fs::symlink_status(origin.path, ignored);
  if (!fs::exists(status)) return false;
  if (if_exists == IfExists::kRefuse) {
    throw origin.Fault("already exists", "remove it first, or choose another path");
  }
  if (!fs::is_directory(status) ||
      !(BackendIn(origin.path) || fs::is_empty(origin.path, ignored))) {
    throw origin.Fault("already exists, and is not a store's folder, so it is not replaced",
                       "remove it yourself, or choose another path");
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(origin.path, ignored)) {
    const std::string name = entry.path().filename();
    if (!entry.is_directory(ignored) && IsFileOfAStore(entry.path())) continue;
    throw origin.Fault(
        fmt::format("also holds \"{}\", which is no part of a store, so it is not replaced", name),
        "move that out of the folder, or choose another path");
  }
  return true;
}

StoreOrigin PrepareNewStore(std::string path, IfExists if_exists) {
  while (path.size() > 1 && path.back() == '/') path.pop_back();
  if (path.empty()) throw Error("", "the store's path is empty", "name a folder to create");
  StoreOrigin origin{.path = path};
  if (!CheckPath(origin, if_exists)) PrepareOutputPath(path, "");
  return origin;
}

}  // namespace

StoreWriter::ScratchFolder::ScratchFolder(const StoreOrigin& origin) {
  std::string pattern = origin.path + ".partial-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) Check(origin, {errno, std::generic_category()});
  path_ = pattern;
}

StoreWriter::ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

StoreWriter::StoreWriter(const std::string& path, Backend backend, IfExists if_exists)
    : origin_(PrepareNewStore(path, if_exists)),
      backend_(backend),
      if_exists_(if_exists),
      scratch_(origin_) {}

StoreWriter::~StoreWriter() = default;

// The sink is opened on first use, so that a thousand writers may wait their turn without a file or
// a buffer each.
StoreSink& StoreWriter::Sink() {
  if (sink_) return *sink_;
  std::error_code error;
  fs::create_directory(scratch_.NewStore(), error);
  Check(origin_, error);
  sink_ = backend_ == Backend::kLmdb ? MakeLmdbSink(origin_, scratch_.NewStore())
                                     : MakeLevelDbSink(origin_, scratch_.NewStore());
  return *sink_;
}

void StoreWriter::Append(std::string key, std::string value) {
  Sink().Append(std::move(key), std::move(value));
}

void StoreWriter::Close() {
  if (closed_) return;
  Sink().Sync();
  sink_.reset();
  closed_ = true;
}

void StoreWriter::Finish() {
  Close();
  std::error_code error;
  const bool replaces = if_exists_ == IfExists::kReplace && CheckPath(origin_, if_exists_);
  if (replaces) fs::rename(origin_.path, scratch_.OldStore(), error);
  Check(origin_, error);
  // A rename never replaces a folder that holds files, so a store made meanwhile is safe too.
  fs::rename(scratch_.NewStore(), origin_.path, error);
  std::error_code ignored;
  if (error && replaces) fs::rename(scratch_.OldStore(), origin_.path, ignored);
  Check(origin_, error);
}

}  // namespace doppio
