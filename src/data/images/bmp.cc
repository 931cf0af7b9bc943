#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <utility>

#include "base/shape.h"
#include "data/images/codecs.h"

namespace doppio {
namespace {

constexpr int64_t kFileHeaderBytes = 14;
constexpr int64_t kOs2HeaderBytes = 12;  // The oldest form; the others start alike.
constexpr uint32_t kUncompressed = 0;
constexpr uint32_t kBitFields = 3;

using Color = std::array<uint8_t, 3>;  // Blue, green, red.

class BmpDecoder {
 public:
  explicit BmpDecoder(const ImageSource& source) : source_(source) {}

  DecodedFile Decode() {
    const int64_t header_bytes = Number(14, 4);
    const bool os2 = header_bytes == kOs2HeaderBytes;
    const auto width = static_cast<int32_t>(os2 ? Number(18, 2) : Number(18, 4));
    const int64_t height = static_cast<int32_t>(os2 ? Number(20, 2) : Number(22, 4));
    bits_ = Number(os2 ? 24 : 28, 2);
    ReadMasks(os2 ? kUncompressed : Number(30, 4));
    if (bits_ <= 8) ReadPalette(kFileHeaderBytes + header_bytes, os2);
    const bool stored_gray = bits_ <= 8 && std::ranges::all_of(palette_, [](const Color& color) {
                               return color[0] == color[1] && color[1] == color[2];
                             });

    Image image = source_.StartImage(std::abs(height), width, stored_gray);
    const int64_t start = Number(10, 4);
    const int64_t row_bytes = RoundUp(image.width * bits_, 32) / 8;
    for (int64_t y = 0; y < image.height; ++y) {
      // Rows go upwards, unless the height is negative.
      const int64_t row = start + (height < 0 ? y : height - 1 - y) * row_bytes;
      for (int64_t x = 0; x < width; ++x) {
        const Color color = PixelAt(row, x);
        AppendPixel(image, color[0], color[1], color[2]);
      }
    }
    const bool same_channels = bits_ < 32 && stored_gray == (image.channels == 1);
    return {std::move(image), ImageFormat::kBmp, same_channels};
  }

 private:
  // Reads a little-endian number.
  uint32_t Number(int64_t offset, int64_t bytes) const {
    if (offset + bytes > std::ssize(source_.bytes)) throw source_.CutShort();
    uint32_t number = 0;
    for (int64_t i = bytes - 1; i >= 0; --i) number = number << 8 | source_.bytes[offset + i];
    return number;
  }

  void ReadMasks(uint32_t compression) {
    if (compression != kUncompressed && compression != kBitFields) {
      throw source_.Unsupported("a compressed BMP image");
    }
    if (bits_ != 24 && (!std::has_single_bit(bits_) || bits_ > 32)) {
      throw source_.Damaged(fmt::format("{} bits per pixel", bits_));
    }
    if (bits_ == 16) masks_ = {0x1f, 0x3e0, 0x7c00};
    if (compression == kBitFields) masks_ = {Number(62, 4), Number(58, 4), Number(54, 4)};
  }

  void ReadPalette(int64_t offset, bool os2) {
    uint32_t colors = os2 ? 0 : Number(46, 4);
    if (colors == 0 || colors > 1U << bits_) colors = 1U << bits_;
    for (uint32_t i = 0; i < colors; ++i) {
      for (int c = 0; c < 3; ++c) palette_[i][c] = Number(offset + i * (os2 ? 3 : 4) + c, 1);
    }
  }

  Color PixelAt(int64_t row, int64_t x) const {
    const int64_t bit = x * bits_;
    const uint32_t value = Number(row + bit / 8, CeilDiv(bits_, 8));
    if (bits_ <= 8) return palette_[value >> (8 - bits_ - bit % 8) & ((1U << bits_) - 1)];
    Color color{};
    for (int c = 0; c < 3; ++c) {
      // The mask's top bit becomes the byte's.
      color[c] = uint64_t{value & masks_[c]} << 8 >> std::bit_width(masks_[c]);
    }
    return color;
  }

  ImageSource source_;
  uint32_t bits_ = 0;  // Per pixel.
  std::array<uint32_t, 3> masks_{0xff, 0xff00, 0xff0000};
  std::array<Color, 256> palette_{};
};

}  // namespace

DecodedFile DecodeBmp(const ImageSource& source) { return BmpDecoder(source).Decode(); }

}  // namespace doppio
