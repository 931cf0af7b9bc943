#pragma once

#include <string>
#include <vector>

#include "data/sources/image_list.h"

// A set of images that has a folder for each class. Names that start with a dot are passed over.
namespace doppio {

// The folders in `root`, in bytewise order. Throws Error if there is none.
std::vector<std::string> FindClasses(const std::string& root);

// Every file at any depth in the folders of `root`, named from there and in bytewise order. Its
// label is its folder's place in `classes`. Throws Error unless it has just one place.
std::vector<ListedImage> ListClassFolders(const std::string& root,
                                          const std::vector<std::string>& classes);

}  // namespace doppio
