#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/shape.h"
#include "data/datum.h"
#include "data/store.h"

namespace doppio {

struct Record {
  std::span<const uint8_t> pixels;
  int32_t label = 0;
};

// A store's entries as labelled images of one shape. Reading one allocates and copies nothing.
// Use from one thread at a time.
class RecordReader {
 public:
  // Opens the store and reads its first record. Throws Error, also for an empty store.
  RecordReader(StoreOrigin origin, Access access);

  // Channels x height x width.
  const Shape& shape() const { return shape_; }
  int64_t size() const { return size_; }

  // Valid until the next call. Requires: 0 <= index < size(). Throws Error, naming the key, if the
  // record is no raw image or differs in shape from the first.
  Record At(int64_t index);

 private:
  DatumView ParseRawImage(const StoreEntry& entry) const;
  Error RecordFault(std::string_view key, std::string_view problem, std::string_view fix) const;

  StoreOrigin origin_;
  std::unique_ptr<Store> store_;
  int64_t size_;
  Shape shape_;
};

}  // namespace doppio
