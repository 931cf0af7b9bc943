#include "data/images/image.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "data/images/codecs.h"
#include "data/images/image_part.h"
#include "data/images/signature.h"
#include "format/io/file_kind.h"
#include "format/io/input_file.h"

namespace doppio {
namespace {

struct Signature {
  size_t offset;
  std::string_view bytes;
  std::string_view kind;
};

constexpr auto kOtherFormats = std::to_array<Signature>({
    {0, "GIF8", "a GIF image"},
    {4, "jP  ", "a JPEG 2000 image"},
    {0, "\xff\x4f\xff\x51", "a JPEG 2000 image"},
    {4, "JXL ", "a JPEG XL image"},
    {0, "\xff\x0a", "a JPEG XL image"},
    {4, "ftypavif", "an AVIF image"},
    {4, "ftyphei", "a HEIC image"},
    {4, "ftypmif1", "a HEIC image"},
    {0, "v/1\x01", "an OpenEXR image"},
    {0, "#?RADIANCE", "a Radiance HDR image"},
    {0, "\x59\xa6\x6a\x95", "a Sun raster image"},
    {0, "P7\n", "a PAM image"},
    {0, "8BPS", "a Photoshop image"},
    {128, "DICM", "a DICOM image"},
});

std::string_view Describe(FileKind kind) {
  if (kind == FileKind::kEmpty) return "an empty file";
  if (kind == FileKind::kWebPage) return "a web page";
  if (kind == FileKind::kLfsPointer) return "a Git LFS pointer";
  if (kind == FileKind::kArchive) return "an archive";
  return kind == FileKind::kText ? "text" : "data of another kind";
}

Error UnknownFormat(const ImageSource& source, std::string_view content) {
  for (const auto& [offset, bytes, kind] : kOtherFormats) {
    if (content.size() > offset && content.substr(offset).starts_with(bytes)) {
      return source.Unsupported(kind);
    }
  }
  return {source.name, fmt::format("this is not an image but {}", Describe(GuessKind(content))),
          "give a JPEG, PNG, TIFF, WebP, BMP or PNM file, or leave it out"};
}

bool IsJpeg(std::span<const uint8_t> bytes) {
  return FormatBySignature({reinterpret_cast<const char*>(bytes.data()), bytes.size()}) ==
         ImageFormat::kJpeg;
}

DecodedFile DecodeByContent(const ImageSource& source) {
  const std::span<const uint8_t> bytes = source.bytes;
  const std::string_view content(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  const std::optional<ImageFormat> format = FormatBySignature(content);
  if (format == ImageFormat::kJpeg) return DecodeJpeg(source);
  if (format == ImageFormat::kPng) return DecodePng(source);
  if (format == ImageFormat::kTiff) return DecodeTiff(source);
  if (format == ImageFormat::kWebp) return DecodeWebp(source);
  if (format == ImageFormat::kBmp) return DecodeBmp(source);
  if (format == ImageFormat::kPnm) return DecodePnm(source);
  throw UnknownFormat(source, content);
}

}  // namespace

DecodedFile DecodeImageFile(std::span<const uint8_t> bytes, ColorMode mode,
                            const std::string& name) {
  DecodedFile file = DecodeByContent({.bytes = bytes, .mode = mode, .name = name});
  if (file.kept_byte == KeptByte::kNeither) {
    throw Error(name,
                "the image looks like a 16-bit mask with classes above 255, and in 8 bits those "
                "below would become 0",
                "number the classes below 256, or give the values to an HDF5Data layer");
  }
  return file;
}

Image DecodeImage(std::span<const uint8_t> bytes, ColorMode mode, const std::string& name) {
  DecodedFile file = DecodeImageFile(bytes, mode, name);
  if (file.kept_byte == KeptByte::kLow) {
    throw Error(name,
                "the image has 16 bits but values below 256, which would all become 0 in 8 bits",
                "save the images with 8 bits; or, if they are masks, make a store of them with "
                "convert_imageset, which keeps such values");
  }
  return std::move(file.image);
}

ImagePart ImagePart::Whole(Image image) {
  return {image.height, image.width, {0, 0, image.height, image.width}, std::move(image)};
}

ImagePart DecodeImagePart(std::span<const uint8_t> bytes, ColorMode mode, const std::string& name,
                          const ChoosePart& choose) {
  if (IsJpeg(bytes)) return DecodeJpegPart({.bytes = bytes, .mode = mode, .name = name}, choose);
  return ImagePart::Whole(DecodeImage(bytes, mode, name));
}

Image ReadImage(const std::string& path, ColorMode mode) {
  const std::string content = ReadInputFile(path).content;
  return DecodeImage({reinterpret_cast<const uint8_t*>(content.data()), content.size()}, mode,
                     path);
}

std::vector<uint8_t> EncodeImage(const Image& image, ImageFormat format, const std::string& name) {
  CHECK(format == ImageFormat::kJpeg || format == ImageFormat::kPng);
  CHECK(image.channels == 1 || image.channels == 3);
  return format == ImageFormat::kJpeg ? EncodeJpeg(image, name) : EncodePng(image, name);
}

void SplitChannels(const Image& image, std::span<uint8_t> planes) {
  const int64_t channels = image.channels;
  const int64_t area = image.height * image.width;
  for (int64_t c = 0; c < channels; ++c) {
    const uint8_t* from = image.pixels.data() + c;
    uint8_t* to = planes.data() + c * area;
#pragma GCC unroll 8
    for (int64_t i = 0; i < area; ++i) to[i] = from[i * channels];
  }
}

Image MergeChannels(std::span<const uint8_t> planes, int64_t channels, int64_t height,
                    int64_t width) {
  const int64_t area = height * width;
  Image image{height, width, channels, std::vector<uint8_t>(area * channels)};
  for (int64_t c = 0; c < channels; ++c) {
    const uint8_t* from = planes.data() + c * area;
    uint8_t* to = image.pixels.data() + c;
#pragma GCC unroll 8
    for (int64_t i = 0; i < area; ++i) to[i * channels] = from[i];
  }
  return image;
}

}  // namespace doppio
