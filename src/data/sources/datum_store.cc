#include "data/sources/datum_store.h"

#include <fmt/core.h>

#include <optional>
#include <string>
#include <utility>

namespace doppio {
namespace {

// Whether the Datum's shape has exactly `values` elements. It divides, since the product of three
// extents could overflow.
bool FillsItsShape(const DatumView& datum, int64_t values) {
  if (datum.channels <= 0 || datum.height <= 0 || datum.width <= 0) return false;
  const int64_t plane = int64_t{datum.height} * datum.width;
  return values % datum.channels == 0 && values / datum.channels == plane;
}

// Keys may be any bytes.
std::string PrintableKey(std::string_view key) {
  std::string text;
  for (const unsigned char c : key) {
    text += c >= ' ' && c <= '~' ? fmt::format("{:c}", c) : fmt::format("\\x{:02x}", c);
  }
  return text;
}

}  // namespace

DatumStore::DatumStore(StoreOrigin origin, Access access)
    : origin_(std::move(origin)), store_(OpenStore(origin_, access)), size_(store_->size()) {
  if (size_ == 0) {
    throw origin_.Fault("has no records", "convert the data again, and check the converter's log");
  }
}

DatumView DatumStore::Parse(const StoreEntry& entry) const {
  const std::optional<DatumView> datum = ParseDatum(entry.value);
  if (!datum || (datum->data.empty() && (datum->encoded || datum->float_count == 0))) {
    throw Fault(entry.key, "is not a Datum with pixels",
                "use a store whose values are Caffe's Datum messages");
  }
  const bool is_float = datum->data.empty();
  const int64_t values = is_float ? datum->float_count : std::ssize(datum->data);
  if (!datum->encoded && !FillsItsShape(*datum, values)) {
    throw Fault(entry.key,
                fmt::format("says it is {}x{}x{}, but holds {} {}", datum->channels, datum->height,
                            datum->width, values, is_float ? "floats" : "bytes"),
                "write each Datum with channels x height x width values");
  }
  return *datum;
}

ImageView DatumStore::Unpack(std::string_view key, const DatumView& datum, ColorMode mode,
                             DatumScratch& scratch, const ChoosePart& choose) const {
  if (datum.encoded) {
    try {
      scratch.decoded = DecodeImagePart(datum.data, mode, "", choose);
    } catch (const Error& error) {
      throw Fault(key, fmt::format("cannot be decoded: {}", error.cause()), error.fix());
    }
    return ImageView::Of(scratch.decoded);
  }
  if (!datum.data.empty()) return {datum.data.data(), datum.channels, datum.height, datum.width};
  scratch.floats.resize(datum.float_count);
  datum.CopyFloats(scratch.floats);
  return {scratch.floats.data(), datum.channels, datum.height, datum.width, /*is_float=*/true};
}

std::optional<ChannelOrder> DatumStore::FindChannelOrder() {
  const StoreEntry entry = At(0);
  const DatumView datum = Parse(entry);
  if (datum.encoded) return ChannelOrder::kBgr;  // The decoders yield BGR.
  if (datum.channels != 3 || datum.data.empty()) return std::nullopt;
  if (datum.channel_order) return datum.channel_order;
  // Caffe's converters do not record the order, but each has keys of its own form.
  const size_t digits = entry.key.find_first_not_of("0123456789");
  if (digits == 8 && entry.key[digits] == '_') return ChannelOrder::kBgr;
  const bool is_cifar = entry.key == "00000" && datum.height == 32 && datum.width == 32 &&
                        (size_ == 10000 || size_ == 50000);
  return is_cifar ? std::optional(ChannelOrder::kRgb) : std::nullopt;
}

Error DatumStore::Fault(std::string_view key, std::string_view problem,
                        std::string_view fix) const {
  return origin_.Fault(fmt::format("has a record \"{}\" that {}", PrintableKey(key), problem), fix);
}

}  // namespace doppio
