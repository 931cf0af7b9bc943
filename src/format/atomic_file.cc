#include "format/atomic_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <unistd.h>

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

[[noreturn]] void Fail(int code) { throw std::system_error(code, std::generic_category()); }

// So much is written between two syncs, so that a slow disk is seen to get on.
constexpr size_t kBytesPerSync = 32 << 20;

std::string StartOfDrafts(std::string_view family) {
  return fmt::format(".doppio-{:08x}-", RandomStream(0).Fork(family).Bits(0) >> 32);
}

// Random, since jobs on several hosts may share the folder and a process id.
fs::path DraftBeside(const fs::path& target, std::string_view family) {
  return FolderOf(target) /
         fmt::format("{}{:08x}.tmp", StartOfDrafts(family), std::random_device()());
}

// These two return 0 or an errno.
int WriteAll(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return errno;
    if (written > 0) bytes.remove_prefix(written);
  }
  return 0;
}

int WriteAndSync(int descriptor, std::string_view content) {
  for (size_t done = 0; done < content.size(); done += kBytesPerSync) {
    if (const int code = WriteAll(descriptor, content.substr(done, kBytesPerSync))) return code;
    // Network file systems report a full disk only here. EINVAL means that syncing is unsupported.
    if (fsync(descriptor) != 0 && errno != EINVAL) return errno;
    NoteProgress();
  }
  return 0;
}

// Throws std::system_error, and then leaves no file.
void CreateFile(const fs::path& path, std::string_view content) {
  // A write beyond the limit would raise SIGXFSZ, whose handling belongs to the program.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && content.size() > limit.rlim_cur) Fail(EFBIG);
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) Fail(errno);
  int code = WriteAndSync(descriptor, content);
  if (close(descriptor) != 0 && code == 0) code = errno;
  if (code == 0) return;
  unlink(path.c_str());
  Fail(code);
}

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

DraftFile::DraftFile(std::string path, std::string_view content, std::string_view family)
    : path_(std::move(path)) {
  try {
    target_ = TargetOf(path_, "");
    draft_ = DraftBeside(target_, family);
    CreateFile(draft_, content);
  } catch (const std::system_error& failure) {
    throw WriteFault(path_, "", failure.code());
  }
}

DraftFile::~DraftFile() { unlink(draft_.c_str()); }

void DraftFile::Publish() {
  std::error_code failure;
  fs::rename(draft_, target_, failure);
  if (failure) throw WriteFault(path_, "", failure);
  // Makes the new name durable, where the file system can.
  if (const int folder = open(FolderOf(target_).c_str(), O_RDONLY | O_CLOEXEC); folder >= 0) {
    fsync(folder);
    close(folder);
  }
}

void DraftFile::RemoveAll(const fs::path& folder, std::string_view family) {
  const std::string start = StartOfDrafts(family);
  std::error_code ignored;
  for (fs::directory_iterator entry(folder, ignored), end; entry != end; entry.increment(ignored)) {
    if (entry->path().filename().string().starts_with(start)) unlink(entry->path().c_str());
  }
}

void WriteFileAtomically(const std::string& path, std::string_view content) {
  DraftFile(path, content).Publish();
}

void PrepareOutputPath(const std::string& path, const std::string& where) {
  if (path.empty()) throw Error(where, "the output path is empty", "give the path of a file");
  try {
    fs::create_directories(FolderOf(path));
    const fs::path probe = DraftBeside(TargetOf(path, where), {});
    CreateFile(probe, {});
    fs::remove(probe);
  } catch (const std::system_error& failure) {
    throw WriteFault(path, where, failure.code());
  }
}

fs::path FolderOf(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

void RefuseToReplace(const std::string& path, const std::vector<std::string>& inputs,
                     const std::string& where) {
  for (const std::string& input : inputs) {
    if (std::error_code ignored; !std::filesystem::equivalent(path, input, ignored)) continue;
    throw Error(where, fmt::format("writing \"{}\" would replace a file that is read", path),
                "choose another name");
  }
}

}  // namespace doppio
