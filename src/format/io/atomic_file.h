#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace doppio {

// The next content of a file, under a temporary name in the same folder. It is removed again
// unless it is published, or the process is killed. Every method throws Error.
class DraftFile {
 public:
  explicit DraftFile(std::string path, std::string_view content = {});
  // A name, of any text, for a group of drafts that RemoveAll can find. A draft with a family
  // replaces a symbolic link at `path`, and not the link's target.
  struct Family {
    std::string name;
  };
  DraftFile(std::string path, const Family& family);
  DraftFile(const DraftFile&) = delete;
  DraftFile& operator=(const DraftFile&) = delete;
  ~DraftFile();

  const std::string& path() const { return path_; }

  void Append(std::string_view bytes) { WriteAt(size_, bytes); }
  void WriteAt(size_t offset, std::string_view bytes);
  // Waits until the content is on disk. Nothing can be written afterwards.
  void Sync();
  // Syncs the draft and renames it to its path. Whatever happens, a reader finds the old file or
  // the whole new one.
  void Publish();

  // Removes the drafts of one family, as far as it can.
  static void RemoveAll(const std::filesystem::path& folder, const Family& family);

 private:
  DraftFile(std::string path, const Family& family, bool follows_link);

  std::string path_;
  std::filesystem::path target_;
  std::filesystem::path draft_;
  int descriptor_ = -1;
  size_t size_ = 0;
};

// Drafts and publishes a file. Throws Error.
void WriteFileAtomically(const std::string& path, std::string_view content);

// Makes the first of earlier-1, earlier-2 and so on that `folder` lacks, for files that are in the
// way. Throws std::system_error.
std::filesystem::path MakeAsideFolder(const std::filesystem::path& folder);

// Returns the folder that holds `path`, or "." for a bare name.
std::filesystem::path FolderOf(const std::filesystem::path& path);

}  // namespace doppio
