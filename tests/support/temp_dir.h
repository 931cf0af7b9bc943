#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace doppio::test {

// A fresh folder that is removed with the object.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  std::string path() const { return path_; }
  std::string Path(std::string_view name) const { return path_ / name; }
  // Returns the file's path.
  std::string Write(std::string_view name, std::string_view content) const;
  std::string Read(std::string_view name) const;
  bool Has(std::string_view name) const { return std::filesystem::exists(path_ / name); }

 private:
  std::filesystem::path path_;
};

}  // namespace doppio::test
