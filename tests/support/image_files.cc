#include "support/image_files.h"

#include <zlib.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

// clang-format off
#include <jpeglib.h>  // It needs <cstdio> first.
// clang-format on

#include "base/random.h"

namespace doppio::test {
namespace {

std::string Number(uint64_t value, int size, bool big_endian = true) {
  std::string bytes;
  for (int i = 0; i < size; ++i) bytes += static_cast<char>(value >> 8 * i);
  if (big_endian) std::ranges::reverse(bytes);
  return bytes;
}

}  // namespace

Image RandomImage(int64_t height, int64_t width, int64_t channels, uint64_t seed) {
  Image image{height, width, channels, std::vector<uint8_t>(height * width * channels)};
  const RandomStream random(seed);
  for (size_t i = 0; i < image.pixels.size(); ++i) image.pixels[i] = random.Bits(i);
  return image;
}

Image GradientImage(int64_t height, int64_t width, int64_t channels) {
  Image image{height, width, channels};
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      for (int64_t c = 0; c < channels; ++c) {
        image.pixels.push_back(120 * y / height + 60 * x / width + 25 * c);
      }
    }
  }
  return image;
}

std::span<const uint8_t> BytesOf(std::string_view file) {
  return {reinterpret_cast<const uint8_t*>(file.data()), file.size()};
}

std::string ImageFile(const Image& image, ImageFormat format) {
  const std::vector<uint8_t> bytes = EncodeImage(image, format, "");
  return {bytes.begin(), bytes.end()};
}

std::string PngChunk(std::string_view type, std::string_view data) {
  const std::string body = std::string(type).append(data);
  return Number(data.size(), 4) + body + Number(crc32(0, BytesOf(body).data(), body.size()), 4);
}

std::string PngFile(const PngContent& content) {
  std::vector<uint8_t> raw;
  for (const std::vector<uint8_t>& row : content.rows) {
    raw.push_back(0);  // No filter.
    raw.insert(raw.end(), row.begin(), row.end());
  }
  uLongf size = compressBound(raw.size());
  std::string packed(size, '\0');
  compress(reinterpret_cast<Bytef*>(packed.data()), &size, raw.data(), raw.size());
  packed.resize(size);
  const std::string header = Number(content.width, 4) + Number(content.height, 4) +
                             Number(content.depth, 1) + Number(content.type, 1) +
                             Number(content.interlaced ? 1 : 0, 3);
  return "\x89PNG\r\n\x1a\n" + PngChunk("IHDR", header) + content.chunks +
         PngChunk("IDAT", packed) + PngChunk("IEND", "");
}

std::string JpegFile(const Image& image, bool progressive, int across, int down) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct info{};
  info.err = jpeg_std_error(&errors);
  jpeg_create_compress(&info);
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&info, &bytes, &size);
  info.image_height = image.height;
  info.image_width = image.width;
  info.input_components = static_cast<int>(image.channels);
  const bool cmyk = image.channels == 4;
  info.in_color_space = cmyk ? JCS_CMYK : image.channels == 3 ? JCS_EXT_BGR : JCS_GRAYSCALE;
  jpeg_set_defaults(&info);
  jpeg_set_quality(&info, 100, TRUE);
  if (across > 0) info.comp_info[0].h_samp_factor = across;
  if (down > 0) info.comp_info[0].v_samp_factor = down;
  if (progressive) jpeg_simple_progression(&info);
  jpeg_start_compress(&info, TRUE);
  std::vector<uint8_t> pixels = image.pixels;
  for (uint8_t& value : pixels) value = cmyk ? 255 - value : value;  // As Adobe stores inks.
  for (int64_t y = 0; y < image.height; ++y) {
    JSAMPROW row = &pixels[y * image.width * image.channels];
    jpeg_write_scanlines(&info, &row, 1);
  }
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  std::string file(bytes, bytes + size);
  std::free(bytes);
  return file;
}

std::string ExifOf(int orientation, bool big_endian) {
  const auto number = [&](int value, int size) { return Number(value, size, big_endian); };
  const auto entry = [&](int tag, int value) {
    return number(tag, 2) + number(3, 2) + number(1, 4) + number(value, 2) + number(0, 2);
  };
  return (big_endian ? "MM" : "II") + number(42, 2) + number(8, 4) + number(2, 2) +
         entry(0x100, 5) + entry(0x112, orientation) + number(0, 4);
}

std::string WithExif(std::string jpeg, std::string_view exif) {
  const std::string data = std::string("Exif\0\0", 6).append(exif);
  return jpeg.insert(2, "\xff\xe1" + Number(data.size() + 2, 2) + data);
}

std::string Damage(std::string bytes, uint64_t seed) {
  if (bytes.empty()) return bytes;
  const RandomStream random(seed);
  const uint64_t changes = random.Below(0, 4);
  if (changes == 0) bytes.resize(random.Below(1, bytes.size()));
  for (uint64_t i = 1; i <= changes; ++i) {
    bytes[random.Below(2 * i, bytes.size())] = static_cast<char>(random.Bits(2 * i + 1));
  }
  return bytes;
}

}  // namespace doppio::test
