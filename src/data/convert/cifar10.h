#pragma once

#include <string>

#include "data/stores/store.h"

namespace doppio {

// Makes the new stores cifar10_train_BACKEND and cifar10_test_BACKEND in `output_folder` from the
// six files of CIFAR-10's binary version, each of which may be gzipped. Throws Error; bad input
// leaves neither store.
void ConvertCifar10(const std::string& input_folder, const std::string& output_folder,
                    Backend backend);

}  // namespace doppio
