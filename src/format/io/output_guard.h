#pragma once

#include <cstddef>
#include <list>
#include <string>
#include <string_view>
#include <vector>

// The guard in front of the files that commands write. An output may take the place of an empty
// file, or of an earlier output of its own kind that nothing is reading. Any other file is the
// user's. Going by content protects inputs that have not been opened yet, such as a list's images.
namespace doppio {

// What a command writes, and how to tell a file that it wrote before.
struct OutputKind {
  std::string_view name;  // Completes "a file that is no ...", such as "earlier trace".
  // Tells whether a plain, non-empty file is of this kind. Throwing Error counts as false.
  bool (*recognizes)(const std::string& path) = nullptr;
};

// Throws Error if writing `path` would destroy a file of the user's. `where` is the setting that
// gave the path. It changes nothing on disk.
void RequireReplaceable(const std::string& path, const OutputKind& kind, const std::string& where);

// Creates the folder that `path` will lie in and checks that a file can be made there, so that a
// job learns of a bad output path before it does any work. `where` is the setting that gave the
// path. Throws Error.
void PrepareOutputPath(const std::string& path, const std::string& where);

// A path that has passed PrepareOutputPath and RequireReplaceable, with a leading "~" expanded.
class OutputFile {
 public:
  // Throws Error.
  OutputFile(const std::string& given, const OutputKind& kind, std::string where);

  const std::string& path() const { return path_; }
  // Repeats RequireReplaceable, since a file may have appeared during the work.
  void Recheck() const;
  // Rechecks, and writes the file whole or not at all. Throws Error.
  void Write(std::string_view content) const;

 private:
  std::string path_;
  OutputKind kind_;
  std::string where_;
};

// While an InputsInUse lives, no output of this process may replace its files, under any of their
// names. It protects inputs that may themselves be earlier outputs. Any thread may make one.
class InputsInUse {
 public:
  // The paths are looked up as FindInput does.
  explicit InputsInUse(const std::vector<std::string>& paths);
  InputsInUse(const InputsInUse&) = delete;
  InputsInUse& operator=(const InputsInUse&) = delete;
  ~InputsInUse();

 private:
  std::list<std::vector<std::string>>::iterator entry_;
};

// Returns up to `bytes` bytes from the start of a file, or "" if it cannot be read.
std::string FileHead(const std::string& path, size_t bytes);

// Renames a file to the first free PATH.earlier-N, and logs that. Use it for a file that an output
// displaces but the user did not name. Throws Error.
void KeepAsEarlier(const std::string& path);

}  // namespace doppio
