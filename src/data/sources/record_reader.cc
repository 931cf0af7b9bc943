#include "data/sources/record_reader.h"

#include <fmt/core.h>

#include <utility>

namespace doppio {

RecordReader::RecordReader(StoreOrigin origin, Access access, ColorMode mode)
    : store_(std::move(origin), access), mode_(mode) {
  const StoreEntry first = store_.At(0);
  shape_ = store_.Unpack(first.key, store_.Parse(first), mode_, scratch_).shape();
}

Record RecordReader::At(int64_t index) {
  const StoreEntry entry = store_.At(index);
  const DatumView datum = store_.Parse(entry);
  const ImageView image = store_.Unpack(entry.key, datum, mode_, scratch_);
  if (image.shape() != shape_) {
    throw store_.Fault(entry.key,
                       fmt::format("is {}, but the first record is {}", image.shape().ToString(),
                                   shape_.ToString()),
                       kConvertAtOneSize);
  }
  if (image.is_float) return {.floats = scratch_.floats, .label = datum.label};
  if (!datum.encoded) return {.pixels = datum.data, .label = datum.label};
  planes_.resize(shape_.Count());
  SplitChannels(scratch_.decoded.image, planes_);
  return {.pixels = planes_, .label = datum.label};
}

}  // namespace doppio
