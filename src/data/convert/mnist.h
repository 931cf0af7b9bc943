#pragma once

#include <cstdint>
#include <string>

#include "data/stores/store.h"

namespace doppio {

// Makes a new store from a pair of IDX files, as MNIST and Fashion-MNIST are published, gzipped or
// not. Returns the number of records. Throws Error, and then leaves no store.
int64_t ConvertMnist(const std::string& images_path, const std::string& labels_path,
                     const std::string& store_path, Backend backend);

}  // namespace doppio
