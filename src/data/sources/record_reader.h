#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/shape.h"
#include "data/sources/datum_store.h"

namespace doppio {

// Channels x height x width values, in one of the two spans.
struct Record {
  std::span<const uint8_t> pixels;
  std::span<const float> floats;
  int32_t label = 0;
};

// A store's entries as labelled images of one shape, for the tools. Encoded ones are decoded.
// Use from one thread at a time.
class RecordReader {
 public:
  // Opens the store and reads its first record. Throws Error, also for an empty store.
  RecordReader(StoreOrigin origin, Access access, ColorMode mode = ColorMode::kAsStored);

  // Channels x height x width.
  const Shape& shape() const { return shape_; }
  int64_t size() const { return store_.size(); }

  // Returns the record at `index`, which is valid until the next call. Requires: 0 <= index <
  // size(). Throws Error, naming the key, if the record is not an image or differs in shape from
  // the first.
  Record At(int64_t index);

 private:
  DatumStore store_;
  ColorMode mode_;
  DatumScratch scratch_;
  std::vector<uint8_t> planes_;
  Shape shape_;
};

}  // namespace doppio
