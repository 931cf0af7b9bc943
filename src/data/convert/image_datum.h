#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/shape.h"
#include "data/images/image.h"

namespace doppio {

// How an image file becomes a record.
struct DatumForm {
  bool gray = false;
  int64_t height = 0;  // Both 0 to keep the size.
  int64_t width = 0;
  bool encoded = false;
  // JPEG or PNG. Without it, only a JPEG that is resized loses anything by being encoded.
  std::optional<ImageFormat> format;
};

struct ImageDatum {
  std::string bytes;
  Shape shape;  // Channels x height x width, once decoded.
  KeptByte kept_byte = KeptByte::kEither;
  bool is_mask = false;
};

// Any thread may call it. Throws Error for a file that cannot be read or is no whole image.
ImageDatum MakeImageDatum(const std::string& path, std::optional<int> label, const DatumForm& form);

}  // namespace doppio
