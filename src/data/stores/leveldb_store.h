#pragma once

#include <memory>

#include "data/stores/store.h"

namespace doppio {

// Opens the LevelDB in the origin's folder. The format does not say how many entries there are, so
// the first opening in a process reads through all of them, and indexes the keys on its way.
// Entries that the writer left in its log, up to 256 MB from Caffe, are held in memory. Throws
// Error.
std::unique_ptr<Store> OpenLevelDbStore(const StoreOrigin& origin);

}  // namespace doppio
