#include <algorithm>
#include <vector>

#include "data/images/codecs.h"

namespace doppio {
namespace {

bool IsDigit(uint8_t c) { return c >= '0' && c <= '9'; }

// "P1" to "P3" are bits, grey and RGB as text. "P4" to "P6" are the same in binary.
class PnmDecoder {
 public:
  explicit PnmDecoder(const ImageSource& source)
      : source_(source),
        binary_(source.bytes[1] >= '4'),
        bits_((source.bytes[1] - '1') % 3 == 0),
        color_((source.bytes[1] - '1') % 3 == 2) {}

  DecodedFile Decode() {
    const int64_t width = ReadNumber();
    const int64_t height = ReadNumber();
    if (!bits_) max_value_ = ReadNumber();
    if (max_value_ < 1 || max_value_ > 0xffff) throw source_.Damaged("bad maximum value");
    if (binary_) ReadByte();  // One blank ends the header.

    DecodedFile file{source_.StartImage(height, width, !color_), ImageFormat::kPnm};
    if (max_value_ > 0xff) {
      const int64_t colors = color_ ? 3 : 1;
      std::vector<uint16_t> samples;
      while (std::ssize(samples) < height * width * colors) samples.push_back(ReadWideSample());
      AppendWideSamples(samples, colors, file);
      return file;
    }
    for (int64_t y = 0; y < height; ++y) {
      for (int64_t x = 0; x < width; ++x) {
        const uint8_t red = bits_ ? ReadBit(x) : ReadSample();
        const uint8_t green = color_ ? ReadSample() : red;
        const uint8_t blue = color_ ? ReadSample() : red;
        AppendPixel(file.image, blue, green, red);
      }
    }
    file.same_channels = color_ == (file.image.channels == 3);
    return file;
  }

 private:
  uint8_t ReadByte() {
    if (next_ == source_.bytes.size()) throw source_.CutShort();
    return source_.bytes[next_++];
  }

  // Skips blanks and comments.
  int ReadFirstDigit() {
    bool in_comment = false;
    while (true) {
      const uint8_t c = ReadByte();
      in_comment = c == '#' || (in_comment && c != '\n' && c != '\r');
      if (in_comment || c == ' ' || (c >= '\t' && c <= '\r')) continue;
      if (!IsDigit(c)) throw source_.Damaged("a number is missing");
      return c - '0';
    }
  }

  int64_t ReadNumber() {
    constexpr int64_t kBeyondAnyLimit = int64_t{1} << 40;
    int64_t number = ReadFirstDigit();
    while (next_ < source_.bytes.size() && IsDigit(source_.bytes[next_])) {
      number = std::min(number * 10 + (ReadByte() - '0'), kBeyondAnyLimit);
    }
    return number;
  }

  // A set bit is black. Each binary row starts a new byte.
  uint8_t ReadBit(int64_t x) {
    if (!binary_) return ReadFirstDigit() == 0 ? 255 : 0;
    if (x % 8 == 0) ReadByte();
    return (source_.bytes[next_ - 1] & 0x80 >> x % 8) == 0 ? 255 : 0;
  }

  // Like OpenCV, this scales only 8-bit text by the maximum.
  uint8_t ReadSample() {
    return binary_ ? ReadByte() : std::min(ReadNumber(), max_value_) * 255 / max_value_;
  }

  uint16_t ReadWideSample() {
    if (!binary_) return std::min(ReadNumber(), max_value_);
    const int high = ReadByte();
    return high << 8 | ReadByte();
  }

  ImageSource source_;
  bool binary_;
  bool bits_;
  bool color_;
  int64_t max_value_ = 1;
  size_t next_ = 2;
};

}  // namespace

DecodedFile DecodePnm(const ImageSource& source) { return PnmDecoder(source).Decode(); }

}  // namespace doppio
