#include "data/images/orientation.h"

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

namespace doppio {
namespace {

constexpr size_t kOrientationTag = 0x112;
constexpr size_t kEntryBytes = 12;  // A tag, a type, a count, and at byte 8 the value.

// Which of the stored axes are read backwards, and whether the two then change places.
struct Turn {
  bool reverse_x = false;
  bool reverse_y = false;
  bool transpose = false;
};

Turn TurnOf(int orientation) {
  if (orientation > 8) return {};
  return {.reverse_x = orientation == 2 || orientation == 3 || orientation >= 7,
          .reverse_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7,
          .transpose = orientation >= 5};
}

}  // namespace

// The header gives the byte order and the place of the first directory: a count, then entries.
int OrientationIn(std::span<const uint8_t> exif) {
  const auto number_at = [&](size_t offset, size_t bytes) {
    size_t number = 0;
    if (offset + bytes > exif.size()) return number;
    const bool big_endian = exif[0] == 'M';
    for (size_t i = 0; i < bytes; ++i) {
      number = number << 8 | exif[offset + (big_endian ? i : bytes - 1 - i)];
    }
    return number;
  };
  if (number_at(2, 2) != 42) return kUpright;
  const size_t directory = number_at(4, 4);
  for (size_t i = 0; i < number_at(directory, 2); ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes;
    if (number_at(entry, 2) == kOrientationTag) return static_cast<int>(number_at(entry + 8, 2));
  }
  return kUpright;
}

Image TurnUpright(Image image, int orientation) {
  const auto [reverse_x, reverse_y, transpose] = TurnOf(orientation);
  if (!reverse_x && !reverse_y && !transpose) return image;

  const int64_t channels = image.channels;
  const int64_t row = image.width * channels;
  const uint8_t* corner = image.pixels.data() + (reverse_y ? (image.height - 1) * row : 0) +
                          (reverse_x ? row - channels : 0);
  int64_t down = reverse_y ? -row : row;
  int64_t right = reverse_x ? -channels : channels;
  Image upright{image.height, image.width, channels, std::vector<uint8_t>(image.pixels.size()),
                image.is_mask};
  if (transpose) {
    std::swap(down, right);
    std::swap(upright.height, upright.width);
  }
  uint8_t* next = upright.pixels.data();
  for (int64_t y = 0; y < upright.height; ++y) {
    for (int64_t x = 0; x < upright.width; ++x) {
      next = std::copy_n(corner + (y * down + x * right), channels, next);
    }
  }
  return upright;
}

Rectangle TurnUpright(Rectangle part, int64_t height, int64_t width, int orientation) {
  const Turn turn = TurnOf(orientation);
  if (turn.reverse_x) part.left = width - part.left - part.width;
  if (turn.reverse_y) part.top = height - part.top - part.height;
  return turn.transpose ? Rectangle{part.left, part.top, part.width, part.height} : part;
}

// Only the two quarter turns do not undo themselves.
int Inverse(int orientation) { return orientation == 6 ? 8 : orientation == 8 ? 6 : orientation; }

}  // namespace doppio
