#pragma once

#include <string>
#include <vector>

namespace doppio {

struct ListedImage {
  std::string name;
  int label = 0;
  int line = 0;
};

struct ImageList {
  std::vector<ListedImage> images;
  bool has_labels = true;  // If it is false, every label is 0.
};

// Reads lines of "NAME LABEL": the label is the last word and the name the trimmed rest. If no line
// ends with a number, each is only a name. `root` goes before the names, and serves to tell a name
// with blanks from one with more columns. Throws Error for a bad line or a list without images.
ImageList ReadImageList(const std::string& path, const std::string& root);

// Reads one name a line; the first is that of label 0. Names may repeat. Throws Error, also for an
// empty line between names.
std::vector<std::string> ReadClassNames(const std::string& path, const std::string& where);

// Where convert_imageset leaves the names of a store's classes.
std::string ClassesPath(const std::string& store);

}  // namespace doppio
