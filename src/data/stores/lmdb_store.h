#pragma once

#include <memory>
#include <string>

#include "data/stores/store.h"

namespace doppio {

// Opens the LMDB whose data file is `file`. Opening takes constant time; the keys are indexed as
// they are first needed. Throws Error.
std::unique_ptr<Store> OpenLmdbStore(const StoreOrigin& origin, const std::string& file,
                                     Access access);

}  // namespace doppio
