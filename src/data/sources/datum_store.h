#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "data/sources/image_fitter.h"
#include "data/stores/datum.h"
#include "data/stores/store.h"

namespace doppio {

// Holds the values of a Datum that cannot be used where they lie.
struct DatumScratch {
  ImagePart decoded;
  std::vector<float> floats;
};

// A store whose values are raw, encoded or float Datums. Errors name the store and the key.
// Use `At` and `FindChannelOrder` from one thread at a time; any thread may call the rest.
class DatumStore {
 public:
  // Throws Error, also for an empty store.
  DatumStore(StoreOrigin origin, Access access);

  int64_t size() const { return size_; }
  bool is_mapped() const { return store_->is_mapped(); }
  // Returns the entry at `index`, which is valid until the next call unless the store is mapped.
  // Requires: 0 <= index < size(). Throws Error.
  StoreEntry At(int64_t index) { return store_->At(index); }

  // Parses `entry`. Throws Error unless the entry is a Datum with an image file, or with values for
  // its shape.
  DatumView Parse(const StoreEntry& entry) const;
  // Returns the image of a parsed Datum. It points into the Datum's bytes or into `scratch`. With
  // `choose`, it may hold no more than the chosen part. Throws Error.
  ImageView Unpack(std::string_view key, const DatumView& datum, ColorMode mode,
                   DatumScratch& scratch, const ChoosePart& choose = nullptr) const;

  // Returns the first record's channel order, if the record has three channels and its fields or
  // its key tell the order. Throws Error.
  std::optional<ChannelOrder> FindChannelOrder();

  // An error whose cause is `store "PATH" has a record "KEY" that PROBLEM`.
  Error Fault(std::string_view key, std::string_view problem, std::string_view fix) const;

 private:
  StoreOrigin origin_;
  std::unique_ptr<Store> store_;
  int64_t size_;
};

inline constexpr const char* kConvertAtOneSize =
    "convert the images again at one size, for example with --resize_height and --resize_width of "
    "convert_imageset";

}  // namespace doppio
