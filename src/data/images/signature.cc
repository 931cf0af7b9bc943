#include "data/images/signature.h"

#include <algorithm>
#include <array>

#include "format/io/peek.h"

namespace doppio {
namespace {

using std::string_view_literals::operator""sv;

// WebP's signature is the longest.
constexpr int kSignatureBytes = 12;
// Classic TIFF and BigTIFF, each in both byte orders.
constexpr std::array kTiffSignatures{"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv};

}  // namespace

std::optional<ImageFormat> FormatBySignature(std::string_view content) {
  if (content.starts_with("\xff\xd8")) return ImageFormat::kJpeg;
  if (content.starts_with("\x89PNG")) return ImageFormat::kPng;
  if (std::ranges::count(kTiffSignatures, content.substr(0, 4)) > 0) return ImageFormat::kTiff;
  if (content.starts_with("RIFF") && content.size() >= 12 && content.substr(8, 4) == "WEBP") {
    return ImageFormat::kWebp;
  }
  if (content.starts_with("BM")) return ImageFormat::kBmp;
  if (content.size() > 1 && content[0] == 'P' && content[1] >= '1' && content[1] <= '6') {
    return ImageFormat::kPnm;
  }
  return std::nullopt;
}

bool StartsLikeImage(const std::string& path) {
  return FormatBySignature(PeekAt(path, 0, kSignatureBytes)).has_value();
}

}  // namespace doppio
