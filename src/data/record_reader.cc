#include "data/record_reader.h"

#include <fmt/core.h>

#include <optional>
#include <utility>

namespace doppio {
namespace {

Shape ShapeOf(const DatumView& datum) { return {datum.channels, datum.height, datum.width}; }

// Divides, since the product of three extents could overflow.
bool FillsItsShape(const DatumView& datum) {
  if (datum.channels <= 0 || datum.height <= 0 || datum.width <= 0) return false;
  const int64_t plane = int64_t{datum.height} * datum.width;
  const int64_t bytes = std::ssize(datum.data);
  return bytes % datum.channels == 0 && bytes / datum.channels == plane;
}

// Keys may be any bytes.
std::string Printable(std::string_view key) {
  std::string text;
  for (const unsigned char c : key) {
    text += c >= ' ' && c <= '~' ? fmt::format("{:c}", c) : fmt::format("\\x{:02x}", c);
  }
  return text;
}

}  // namespace

RecordReader::RecordReader(StoreOrigin origin, Access access)
    : origin_(std::move(origin)), store_(OpenStore(origin_, access)), size_(store_->size()) {
  if (size_ == 0) {
    throw origin_.Fault("has no records", "convert the data again, and check the converter's log");
  }
  shape_ = ShapeOf(ParseRawImage(store_->At(0)));
}

Record RecordReader::At(int64_t index) {
  const StoreEntry entry = store_->At(index);
  const DatumView datum = ParseRawImage(entry);
  if (datum.channels != shape_[0] || datum.height != shape_[1] || datum.width != shape_[2]) {
    throw RecordFault(entry.key,
                      fmt::format("is {}, but the first record is {}", ShapeOf(datum).ToString(),
                                  shape_.ToString()),
                      "convert the images again at one size, for example with --resize_height "
                      "and --resize_width of convert_imageset");
  }
  return {.pixels = datum.data, .label = datum.label};
}

DatumView RecordReader::ParseRawImage(const StoreEntry& entry) const {
  constexpr std::string_view kUseDatums = "use a store whose values are Caffe's Datum messages";
  const std::optional<DatumView> datum = ParseDatum(entry.value);
  if (!datum || (datum->data.empty() && !datum->has_float_data)) {
    throw RecordFault(entry.key, "is not a Datum with pixels", kUseDatums);
  }
  if (datum->encoded) {
    throw RecordFault(entry.key, "is an encoded image, which is not supported yet",
                      "convert the images again without --encoded");
  }
  if (datum->data.empty()) {
    throw RecordFault(entry.key, "holds float_data, which is not supported yet",
                      "store the values as bytes in the Datum's data field");
  }
  if (!FillsItsShape(*datum)) {
    throw RecordFault(entry.key,
                      fmt::format("says it is {}, but holds {} bytes", ShapeOf(*datum).ToString(),
                                  datum->data.size()),
                      "write each Datum with channels x height x width bytes of data");
  }
  return *datum;
}

Error RecordReader::RecordFault(std::string_view key, std::string_view problem,
                                std::string_view fix) const {
  return origin_.Fault(fmt::format("has a record \"{}\" that {}", Printable(key), problem), fix);
}

}  // namespace doppio
