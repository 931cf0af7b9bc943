#include "format/atomic_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void Fail(int code) { throw std::system_error(code, std::generic_category()); }

fs::path FolderOf(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

// A new file in the folder of `target`. It is removed again unless it becomes the target.
// Failures throw std::system_error.
class DraftFile {
 public:
  explicit DraftFile(fs::path target)
      : target_(std::move(target)),
        // Random, since jobs on several hosts may share the folder and a process id.
        path_(FolderOf(target_) / fmt::format(".doppio-{:08x}.tmp", std::random_device()())),
        descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
    if (descriptor_ < 0) Fail(errno);
  }
  DraftFile(const DraftFile&) = delete;
  DraftFile& operator=(const DraftFile&) = delete;
  ~DraftFile() {
    if (descriptor_ >= 0) close(descriptor_);
    unlink(path_.c_str());
  }

  void Write(std::string_view content) const {
    // A write beyond the limit would raise SIGXFSZ, whose handling belongs to the program.
    rlimit limit{};
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && content.size() > limit.rlim_cur) Fail(EFBIG);
    while (!content.empty()) {
      const ssize_t written = write(descriptor_, content.data(), content.size());
      if (written < 0 && errno != EINTR) Fail(errno);
      if (written > 0) content.remove_prefix(written);
    }
  }

  void BecomeTarget() {
    // Network file systems report a full disk only here. EINVAL means that syncing is unsupported.
    if (fsync(descriptor_) != 0 && errno != EINVAL) Fail(errno);
    if (close(std::exchange(descriptor_, -1)) != 0) Fail(errno);
    if (std::rename(path_.c_str(), target_.c_str()) != 0) Fail(errno);
    // Makes the new name durable, where the file system can.
    if (const int folder = open(FolderOf(target_).c_str(), O_RDONLY | O_CLOEXEC); folder >= 0) {
      fsync(folder);
      close(folder);
    }
  }

 private:
  fs::path target_;
  fs::path path_;
  int descriptor_;
};

// The file that writing to `path` replaces: a symbolic link stays, and its target changes.
fs::path TargetOf(const std::string& path, const std::string& where) {
  const fs::file_status status = fs::status(path);
  if (!fs::exists(status)) return path;
  if (!fs::is_regular_file(status)) {
    throw Error(where,
                fmt::format("cannot write \"{}\": it is {}", path,
                            fs::is_directory(status) ? "a folder" : "a device or a pipe"),
                "give the path of a plain file");
  }
  return fs::canonical(path);
}

std::string_view FixFor(int code) {
  switch (code) {
    case ENOSPC:
    case EDQUOT:
      return "free some space, or write to another disk";
    case EFBIG:
      return "raise the limit on file size (ulimit -f), or write to another disk";
    case ENOENT:
      return "create its folder, or choose another path";
    default:
      return "choose a path in a folder that you may write to";
  }
}

Error WriteFault(const std::string& path, const std::string& where, std::error_code code) {
  return {where, fmt::format("cannot write \"{}\": {}", path, code.message()),
          FixFor(code.value())};
}

}  // namespace

void WriteFileAtomically(const std::string& path, std::string_view content) {
  try {
    DraftFile draft(TargetOf(path, ""));
    draft.Write(content);
    draft.BecomeTarget();
  } catch (const std::system_error& failure) {
    throw WriteFault(path, "", failure.code());
  }
}

void PrepareOutputPath(const std::string& path, const std::string& where) {
  if (path.empty()) throw Error(where, "the output path is empty", "give the path of a file");
  try {
    fs::create_directories(FolderOf(path));
    const DraftFile probe(TargetOf(path, where));
  } catch (const std::system_error& failure) {
    throw WriteFault(path, where, failure.code());
  }
}

}  // namespace doppio
