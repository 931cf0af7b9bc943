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

}  // namespace doppio
