#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/shape.h"
#include "data/stores/store.h"

// Each Write function makes a new store, by default an LMDB, with the keys "00000000", "00000001"
// and so on. A record's shape is channels x height x width.
namespace doppio::test {

struct StoreRecord {
  std::vector<uint8_t> pixels;
  int label = 0;
};

// Uniform pixels and labels. Record i depends on the seed and on i, not on `records`.
std::vector<StoreRecord> RandomRecords(int records, const Shape& record_shape, int classes,
                                       uint64_t seed);

void WriteStore(const std::string& path, const Shape& record_shape,
                const std::vector<StoreRecord>& records);

// Holds the RandomRecords of the same arguments.
void WriteRandomStore(const std::string& path, int records, const Shape& record_shape, int classes,
                      uint64_t seed);

// The values need not be Datums.
void WriteRawStore(const std::string& path, const std::vector<std::string>& values,
                   Backend backend = Backend::kLmdb);

}  // namespace doppio::test
