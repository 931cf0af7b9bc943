#pragma once

#include <string>

namespace doppio {

// Makes the new LMDBs cifar10_train_lmdb and cifar10_test_lmdb in `output_folder` from the six
// files of CIFAR-10's binary version, each of which may be gzipped. Throws Error; bad input leaves
// neither store.
void ConvertCifar10(const std::string& input_folder, const std::string& output_folder);

}  // namespace doppio
