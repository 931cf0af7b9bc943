#pragma once

#include <cstdint>
#include <string>

namespace doppio {

// Whether an LMDB's data file holds every page that is in use, given that it ends before page
// `last_page`. LMDB does not write pages that a transaction took and freed again, so a whole store
// may end early. Reads the list of free pages, and no record.
bool LacksOnlyFreePages(const std::string& file, uint64_t file_bytes, uint64_t page_bytes,
                        uint64_t last_page);

}  // namespace doppio
