#include "support/store_builder.h"

#include <fmt/core.h>

#include "base/random.h"
#include "data/stores/datum.h"
#include "data/stores/store_writer.h"

namespace doppio::test {

std::vector<StoreRecord> RandomRecords(int records, const Shape& record_shape, int classes,
                                       uint64_t seed) {
  std::vector<StoreRecord> result(records);
  for (int i = 0; i < records; ++i) {
    const RandomStream random = RandomStream(seed).Fork(i);
    uint64_t draw = 0;
    result[i].label = static_cast<int>(random.Below(draw++, classes));
    result[i].pixels.resize(record_shape.Count());
    for (uint8_t& pixel : result[i].pixels) pixel = static_cast<uint8_t>(random.Bits(draw++));
  }
  return result;
}

void WriteStore(const std::string& path, const Shape& record_shape,
                const std::vector<StoreRecord>& records) {
  std::vector<std::string> values;
  values.reserve(records.size());
  for (const StoreRecord& record : records) {
    values.push_back(SerializeDatum(record_shape, record.pixels, record.label));
  }
  WriteRawStore(path, values);
}

void WriteRandomStore(const std::string& path, int records, const Shape& record_shape, int classes,
                      uint64_t seed) {
  WriteStore(path, record_shape, RandomRecords(records, record_shape, classes, seed));
}

void WriteRawStore(const std::string& path, const std::vector<std::string>& values,
                   Backend backend) {
  StoreWriter writer(path, backend);
  for (size_t i = 0; i < values.size(); ++i) writer.Append(fmt::format("{:08}", i), values[i]);
  writer.Finish();
}

}  // namespace doppio::test
