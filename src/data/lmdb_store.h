#pragma once

#include <memory>
#include <string>

#include "data/store.h"

namespace doppio {

// The LMDB whose data file is `file`. Since reading takes no lock, nothing may write to it
// meanwhile. Opening takes constant time; random access indexes the keys as it first needs them,
// at 32 bytes an entry. Throws Error.
std::unique_ptr<Store> OpenLmdbStore(const StoreOrigin& origin, const std::string& file,
                                     Access access);

}  // namespace doppio
