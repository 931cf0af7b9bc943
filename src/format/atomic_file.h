#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace doppio {

// The next content of a file, synced to disk under a temporary name in the same folder. It is
// removed again unless it is published, or the process is killed.
class DraftFile {
 public:
  // `family` is any text by which RemoveAll will find the draft. Throws Error.
  DraftFile(std::string path, std::string_view content, std::string_view family = {});
  DraftFile(const DraftFile&) = delete;
  DraftFile& operator=(const DraftFile&) = delete;
  ~DraftFile();

  // Whatever happens, a reader finds the old file or the whole new one. Throws Error.
  void Publish();

  // Removes the drafts of one family, as far as it can.
  static void RemoveAll(const std::filesystem::path& folder, std::string_view family);

 private:
  std::string path_;
  std::filesystem::path target_;
  std::filesystem::path draft_;
};

// Drafts and publishes a file. Throws Error.
void WriteFileAtomically(const std::string& path, std::string_view content);

// Creates the folder that `path` will lie in and checks that a file can be made there, so that a
// job learns of a bad output path before it does any work. `where` is the setting that gave the
// path. Throws Error.
void PrepareOutputPath(const std::string& path, const std::string& where);

// Throws Error if `path` leads to one of `inputs`, which writing it would destroy.
void RefuseToReplace(const std::string& path, const std::vector<std::string>& inputs,
                     const std::string& where);

// "." for a bare name.
std::filesystem::path FolderOf(const std::filesystem::path& path);

}  // namespace doppio
