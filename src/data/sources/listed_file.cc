#include "data/sources/listed_file.h"

#include <fmt/core.h>

#include <filesystem>
#include <system_error>

#include "format/io/input_file.h"
#include "format/io/input_path.h"

namespace doppio {

Image ListedFile::Read(ColorMode mode) const {
  try {
    return ReadImage(root_folder + name, mode);
  } catch (const Error& error) {
    if (!error.where().empty()) {
      throw Fault(fmt::format("cannot be decoded: {}", error.cause()), error.fix());
    }
    std::error_code ignored;
    const bool lacks_slash = !root_folder.empty() && !root_folder.ends_with('/') &&
                             std::filesystem::exists(FindInput(root_folder + "/" + name), ignored);
    throw Error(fmt::format("{}:{}", list, line), error.cause(),
                lacks_slash ? "end root_folder with a slash" : error.fix());
  }
}

std::string ListedFile::Content() const {
  return ReadInputFile(root_folder + name, fmt::format("{}:{}", list, line)).content;
}

Error ListedFile::Fault(std::string_view problem, std::string_view fix) const {
  return {fmt::format("{}:{}", list, line),
          fmt::format("image \"{}{}\" {}", root_folder, name, problem), fix};
}

}  // namespace doppio
