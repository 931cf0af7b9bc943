#include "data/sources/fingerprint.h"

#include <algorithm>
#include <string_view>

#include "base/error.h"

namespace doppio {
namespace {

constexpr int64_t kWholeRecords = 16;
// The number of records sampled at the two ends together, and again between the ends.
constexpr int64_t kLabelledRecords = 256;

// Forking a random stream serves as a hash.
uint32_t ChecksumOfRecord(RecordSource& source, int64_t record, bool whole) {
  const std::vector<Field>& fields = source.traits().fields;
  RandomStream sum(0);
  try {
    if (whole) sum = sum.Fork(source.ReadStored(record));
    for (int field = 1; field < std::ssize(fields); ++field) {
      const int64_t count = fields[field].shape.Count();
      if (!whole && count > kLabelledRecords) continue;  // A mask is as costly as an image.
      std::vector<float> labels(count);
      source.ReadLabels(record, field, labels);
      sum = sum.Fork(std::string_view(reinterpret_cast<const char*>(labels.data()),
                                      labels.size() * sizeof(float)));
    }
  } catch (const Error&) {
    return 0;  // A job may end before it reaches the bad record.
  }
  return static_cast<uint32_t>(sum.Bits(0) >> 32);
}

}  // namespace

std::vector<uint32_t> Fingerprint(RecordSource& source) {
  const int64_t records = source.traits().records;
  std::vector<uint32_t> checksums(std::min(records, 2 * kLabelledRecords));
  // The records are visited in their stored order, in which a store is fastest.
  const auto add = [&](int64_t index) {
    const bool whole = index < kLabelledRecords ? index < kWholeRecords
                                                : index % kWholeRecords == kWholeRecords / 2;
    checksums[index] = ChecksumOfRecord(source, FingerprintedRecord(index, records), whole);
  };
  const int64_t count = std::min(records, kLabelledRecords);
  for (int64_t index = 0; index < count; index += 2) add(index);
  for (int64_t index = count; index < std::ssize(checksums); ++index) add(index);
  for (int64_t index = count - 1 - count % 2; index > 0; index -= 2) add(index);
  return checksums;
}

int64_t FingerprintedRecord(int64_t index, int64_t records) {
  if (index >= kLabelledRecords) {
    const int64_t between = records - kLabelledRecords;
    return kLabelledRecords / 2 +
           (index - kLabelledRecords) * between / std::min(between, kLabelledRecords);
  }
  return index % 2 == 0 ? index / 2 : records - 1 - index / 2;
}

}  // namespace doppio
