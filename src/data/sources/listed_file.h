#pragma once

#include <string>
#include <string_view>

#include "base/error.h"
#include "data/images/image.h"

namespace doppio {

// An image that a line of a layer's list or window file names.
struct ListedFile {
  const std::string& list;
  int line;
  const std::string& root_folder;  // Prefixed to `name`, with no slash added.
  const std::string& name;

  // Read decodes the image, and Content returns the file's bytes. Both throw Error at the list's
  // line.
  Image Read(ColorMode mode) const;
  std::string Content() const;
  // An error at the line, whose cause is `image "PATH" PROBLEM`.
  Error Fault(std::string_view problem, std::string_view fix) const;
};

}  // namespace doppio
