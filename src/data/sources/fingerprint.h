#pragma once

#include <cstdint>
#include <vector>

#include "data/sources/record_source.h"

namespace doppio {

// Returns a checksum for each record near the two ends of a source, and for some evenly spaced ones
// between. A few checksums cover the whole record, and the others only its labels. A record that
// cannot be read has 0. Snapshots hold these checksums, so they must not change.
std::vector<uint32_t> Fingerprint(RecordSource& source);

// The record that element `index` of a fingerprint stands for.
int64_t FingerprintedRecord(int64_t index, int64_t records);

}  // namespace doppio
