#pragma once

#include <string>
#include <vector>

namespace doppio {

struct ListedImage {
  std::string name;
  int label = 0;
  int line = 0;
};

// Reads lines of "NAME LABEL": the label is the last word and the name the trimmed rest. `where`
// is the setting that gave the path. Throws Error for a bad line or a list without images.
std::vector<ListedImage> ReadImageList(const std::string& path, const std::string& where);

// Reads one name a line; the first is that of label 0. Throws Error, also for a repeated name or an
// empty line between names.
std::vector<std::string> ReadClassNames(const std::string& path, const std::string& where);

// Where convert_imageset leaves the names of a store's classes.
std::string ClassesPath(const std::string& store);

}  // namespace doppio
