#include "format/io/atomic_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <random>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/progress.h"
#include "base/random.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;

// Writes are cut to this size, so that progress is noted even on a slow disk.
constexpr size_t kBytesPerWrite = 32 << 20;

std::string StartOfDrafts(std::string_view family) {
  return fmt::format(".doppio-{:08x}-", RandomStream(0).Fork(family).Bits(0) >> 32);
}

// Returns a path for a draft of `target`. It is random, since jobs on several hosts may share the
// folder and a process id.
fs::path DraftBeside(const fs::path& target, std::string_view family) {
  return FolderOf(target) /
         fmt::format("{}{:08x}.tmp", StartOfDrafts(family), std::random_device()());
}

// The file that writing to `path` replaces: a symbolic link stays, and its target changes.
fs::path TargetOf(const std::string& path) {
  const fs::file_status status = fs::status(path);
  if (!fs::exists(status)) return path;
  if (!fs::is_regular_file(status)) {
    throw Error("",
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

Error WriteFault(const std::string& path, int code) {
  return {"", fmt::format("cannot write \"{}\": {}", path, std::generic_category().message(code)),
          FixFor(code)};
}

}  // namespace

DraftFile::DraftFile(std::string path, const Family& family, bool follows_link)
    : path_(std::move(path)) {
  try {
    target_ = follows_link ? TargetOf(path_) : fs::path(path_);
  } catch (const std::system_error& failure) {
    throw WriteFault(path_, failure.code().value());
  }
  draft_ = DraftBeside(target_, family.name);
  descriptor_ = open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) throw WriteFault(path_, errno);
}

DraftFile::DraftFile(std::string path, std::string_view content)
    : DraftFile(std::move(path), {}, /*follows_link=*/true) {
  Append(content);
}

DraftFile::DraftFile(std::string path, const Family& family)
    : DraftFile(std::move(path), family, /*follows_link=*/false) {}

DraftFile::~DraftFile() {
  if (descriptor_ >= 0) close(descriptor_);
  unlink(draft_.c_str());
}

void DraftFile::WriteAt(size_t offset, std::string_view bytes) {
  size_ = std::max(size_, offset + bytes.size());
  // A write beyond the limit would raise SIGXFSZ, whose handling belongs to the program.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && size_ > limit.rlim_cur) {
    throw WriteFault(path_, EFBIG);
  }
  while (!bytes.empty()) {
    const ssize_t written =
        pwrite(descriptor_, bytes.data(), std::min(bytes.size(), kBytesPerWrite),
               static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) throw WriteFault(path_, errno);
    bytes.remove_prefix(written);
    offset += written;
    NoteProgress();
  }
}

void DraftFile::Sync() {
  if (descriptor_ < 0) return;
  // Network file systems report a full disk only here. EINVAL means that syncing is unsupported.
  int code = fsync(descriptor_) == 0 || errno == EINVAL ? 0 : errno;
  if (close(std::exchange(descriptor_, -1)) != 0 && code == 0) code = errno;
  if (code != 0) throw WriteFault(path_, code);
}

void DraftFile::Publish() {
  Sync();
  std::error_code failure;
  fs::rename(draft_, target_, failure);
  if (failure) throw WriteFault(path_, failure.value());
  // Makes the new name durable, where the file system can.
  if (const int folder = open(FolderOf(target_).c_str(), O_RDONLY | O_CLOEXEC); folder >= 0) {
    fsync(folder);
    close(folder);
  }
}

void DraftFile::RemoveAll(const fs::path& folder, const Family& family) {
  const std::string start = StartOfDrafts(family.name);
  std::error_code ignored;
  for (fs::directory_iterator entry(folder, ignored), end; entry != end; entry.increment(ignored)) {
    if (entry->path().filename().string().starts_with(start)) unlink(entry->path().c_str());
  }
}

void WriteFileAtomically(const std::string& path, std::string_view content) {
  DraftFile(path, content).Publish();
}

fs::path MakeAsideFolder(const fs::path& folder) {
  for (int number = 1;; ++number) {
    const fs::path aside = (folder / fmt::format("earlier-{}", number)).lexically_normal();
    if (!fs::exists(fs::symlink_status(aside)) && fs::create_directory(aside)) return aside;
  }
}

fs::path FolderOf(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

}  // namespace doppio
