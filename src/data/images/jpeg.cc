#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdio>  // jpeglib.h uses FILE without including it.
#include <string>
#include <utility>
#include <vector>

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "data/images/codecs.h"
#include "data/images/orientation.h"

namespace doppio {
namespace {

constexpr int kExifMarker = JPEG_APP0 + 1;
constexpr int kQuality = 95;
// Encoders write about ten. Each is a pass over the image, so thousands would seem a hang.
constexpr int kMaxScans = 500;

std::string MessageOf(j_common_ptr info) {
  std::array<char, JMSG_LENGTH_MAX> text{};
  info->err->format_message(info, text.data());
  return text.data();
}

// Adobe's programs, which write nearly all CMYK JPEGs, store the inks inverted.
void AppendCmykRow(std::span<const uint8_t> row, Image& image) {
  for (size_t i = 0; i < row.size(); i += 4) {
    const int black = row[i + 3];
    const auto light = [&](int ink) { return black - ((255 - ink) * black >> 8); };
    AppendPixel(image, light(row[i + 2]), light(row[i + 1]), light(row[i]));
  }
}

class JpegDecoder {
 public:
  explicit JpegDecoder(const ImageSource& source) : source_(source) {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = [](j_common_ptr info) { Of(info).Fail(MessageOf(info)); };
    errors_.emit_message = [](j_common_ptr info, int) { Of(info).HandleWarning(info); };
    progress_.progress_monitor = [](j_common_ptr info) { Of(info).LimitScans(); };
    jpeg_create_decompress(&info_);
    info_.progress = &progress_;
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&info_); }

  ImagePart Decode(const ChoosePart& choose) {
    Image image = Start();
    const int orientation = OrientationIn(Exif());
    const Rectangle stored{0, 0, image.height, image.width};
    const Rectangle upright = TurnUpright(stored, stored.height, stored.width, orientation);
    Rectangle held = stored;
    if (choose && CanDecodePart()) {
      held = Narrow(TurnUpright(choose(upright.height, upright.width), upright.height,
                                upright.width, Inverse(orientation)));
    }
    image.height = held.height;
    image.width = held.width;
    SkipTo(held.top);
    ReadRows(image);
    ExpectSoundEnd();
    return {upright.height, upright.width,
            TurnUpright(held, stored.height, stored.width, orientation),
            TurnUpright(std::move(image), orientation)};
  }

  int stored_channels() const { return info_.num_components; }

 private:
  static JpegDecoder& Of(j_common_ptr info) {
    return *static_cast<JpegDecoder*>(info->client_data);
  }

  // Reads the header, and all scans if there are several. Returns the image without its pixels.
  Image Start() {
    jpeg_mem_src(&info_, source_.bytes.data(), source_.bytes.size());
    jpeg_save_markers(&info_, kExifMarker, 0xffff);
    jpeg_read_header(&info_, TRUE);
    Image image =
        source_.StartImage(info_.image_height, info_.image_width, info_.num_components == 1);
    const bool cmyk = info_.num_components == 4;
    info_.out_color_space = cmyk ? JCS_CMYK : image.channels == 1 ? JCS_GRAYSCALE : JCS_EXT_BGR;
    jpeg_start_decompress(&info_);
    return image;
  }

  // Allows grey, 4:4:4, 4:2:2 and 4:2:0, for which the tests show that a part has the values of the
  // whole. A progressive file must be complete, or libjpeg smooths each block with its neighbours.
  bool CanDecodePart() const {
    for (int c = 0; c < info_.num_components; ++c) {
      const jpeg_component_info& component = info_.comp_info[c];
      const int most = c == 0 && info_.num_components == 3 ? 2 : 1;
      if (component.h_samp_factor > most || component.v_samp_factor > component.h_samp_factor) {
        return false;
      }
      const auto lacks_bits = [](int missing) { return missing != 0; };
      if (info_.coef_bits != nullptr && std::ranges::any_of(info_.coef_bits[c], lacks_bits)) {
        return false;
      }
    }
    return true;
  }

  // Limits decoding to the columns around `part`, and returns `part` widened to those.
  Rectangle Narrow(const Rectangle& part) {
    // libjpeg interpolates colours at the first and last columns as at the image's edges.
    constexpr int64_t kMargin = 4;
    auto left = static_cast<JDIMENSION>(std::max<int64_t>(part.left - kMargin, 0));
    auto width = static_cast<JDIMENSION>(
        std::min<int64_t>(part.left + part.width + kMargin, info_.output_width) - left);
    jpeg_crop_scanline(&info_, &left, &width);
    return {part.top, left, part.height, width};
  }

  // Skipped rows have their Huffman codes read, but are not transformed.
  void SkipTo(int64_t row) {
    if (row > info_.output_scanline) jpeg_skip_scanlines(&info_, row - info_.output_scanline);
  }

  void ReadRow(uint8_t* row) { jpeg_read_scanlines(&info_, &row, 1); }

  // The image grows row by row, so a header that overstates the size takes no memory.
  void ReadRows(Image& image) {
    const int64_t length = image.width * info_.output_components;
    std::vector<uint8_t> inks(info_.out_color_space == JCS_CMYK ? length : 0);
    for (int64_t y = 0; y < image.height; ++y) {
      if (inks.empty()) {
        image.pixels.resize((y + 1) * length);
        ReadRow(&image.pixels[y * length]);
      } else {
        ReadRow(inks.data());
        AppendCmykRow(inks, image);
      }
    }
  }

  // Reads the codes below the part. Damage often shows only at the end of the data, far from the
  // pixels that it spoils, and whether a file is refused must not depend on a random crop.
  void ExpectSoundEnd() {
    const bool has_scans = jpeg_has_multiple_scans(&info_) != 0;
    if (!has_scans && info_.output_scanline < info_.output_height) {
      SkipTo(info_.output_height - 1);  // Asked to skip the last row too, libjpeg reads nothing.
      std::vector<uint8_t> row(size_t{info_.output_width} * info_.output_components);
      ReadRow(row.data());
    }
    // Only in a single Huffman scan does the library notice missing data. There, a file that
    // lacks no more than its end marker is whole.
    if (ended_early_ && (has_scans || info_.arith_code)) throw source_.CutShort();
  }

  std::span<const uint8_t> Exif() const {
    constexpr std::array<uint8_t, 6> kPrefix{'E', 'x', 'i', 'f', 0, 0};
    for (const auto* marker = info_.marker_list; marker != nullptr; marker = marker->next) {
      const std::span<const uint8_t> data(marker->data, marker->data_length);
      if (data.size() > kPrefix.size() && std::ranges::equal(data.first<6>(), kPrefix)) {
        return data.subspan(kPrefix.size());
      }
    }
    return {};
  }

  // Fails on the warnings with which libjpeg makes pixels up. Its other warnings are harmless.
  void HandleWarning(j_common_ptr info) {
    const int code = errors_.msg_code;
    if (code == JWRN_JPEG_EOF) ended_early_ = true;
    if (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC) {
      Fail(MessageOf(info));
    }
  }

  void LimitScans() const {
    if (info_.input_scan_number > kMaxScans) Fail(fmt::format("more than {} scans", kMaxScans));
  }

  [[noreturn]] void Fail(const std::string& message) const {
    if (ended_early_) throw source_.CutShort();
    if (errors_.msg_code == JERR_BAD_PRECISION) throw source_.Unsupported("a JPEG of over 8 bits");
    throw source_.Damaged(message);
  }

  ImageSource source_;
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  jpeg_decompress_struct info_{};
  bool ended_early_ = false;
};

class JpegEncoder {
 public:
  explicit JpegEncoder(std::string_view name) : name_(name) {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = [](j_common_ptr info) {
      throw Error(Of(info->client_data).name_, "cannot be stored as JPEG: " + MessageOf(info),
                  "store it as PNG");
    };
    target_.init_destination = [](j_compress_ptr info) { Of(info->client_data).Grow(); };
    target_.empty_output_buffer = [](j_compress_ptr info) -> boolean {
      Of(info->client_data).Grow();
      return TRUE;
    };
    target_.term_destination = [](j_compress_ptr) {};
    jpeg_create_compress(&info_);
    info_.dest = &target_;
  }
  JpegEncoder(const JpegEncoder&) = delete;
  JpegEncoder& operator=(const JpegEncoder&) = delete;
  ~JpegEncoder() { jpeg_destroy_compress(&info_); }

  std::vector<uint8_t> Encode(const Image& image) {
    info_.image_height = image.height;
    info_.image_width = image.width;
    info_.input_components = static_cast<int>(image.channels);
    info_.in_color_space = image.channels == 1 ? JCS_GRAYSCALE : JCS_EXT_BGR;
    jpeg_set_defaults(&info_);
    jpeg_set_quality(&info_, kQuality, TRUE);
    jpeg_start_compress(&info_, TRUE);
    for (int64_t y = 0; y < image.height; ++y) {
      auto* row = const_cast<uint8_t*>(&image.pixels[y * image.width * image.channels]);
      jpeg_write_scanlines(&info_, &row, 1);
    }
    jpeg_finish_compress(&info_);
    bytes_.resize(bytes_.size() - target_.free_in_buffer);
    return std::move(bytes_);
  }

 private:
  static JpegEncoder& Of(void* client_data) { return *static_cast<JpegEncoder*>(client_data); }

  void Grow() {
    const size_t used = bytes_.size();
    bytes_.resize(2 * used + 4096);
    target_.next_output_byte = &bytes_[used];
    target_.free_in_buffer = bytes_.size() - used;
  }

  std::string_view name_;
  std::vector<uint8_t> bytes_;
  jpeg_error_mgr errors_{};
  jpeg_destination_mgr target_{};
  jpeg_compress_struct info_{};
};

}  // namespace

DecodedFile DecodeJpeg(const ImageSource& source) {
  JpegDecoder decoder(source);
  Image image = decoder.Decode(nullptr).image;
  const bool same_channels = image.channels == decoder.stored_channels();
  return {std::move(image), ImageFormat::kJpeg, same_channels};
}

ImagePart DecodeJpegPart(const ImageSource& source, const ChoosePart& choose) {
  return JpegDecoder(source).Decode(choose);
}

std::vector<uint8_t> EncodeJpeg(const Image& image, const std::string& name) {
  return JpegEncoder(name).Encode(image);
}

}  // namespace doppio
