#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>
#include <new>
#include <utility>

#include "data/images/codecs.h"
#include "data/images/orientation.h"

namespace doppio {
namespace {

void CheckWebp(VP8StatusCode status, const ImageSource& source) {
  if (status == VP8_STATUS_OUT_OF_MEMORY) throw std::bad_alloc();
  if (status == VP8_STATUS_NOT_ENOUGH_DATA) throw source.CutShort();
  if (status != VP8_STATUS_OK) throw source.Damaged("its WebP data cannot be decoded");
}

int OrientationOfWebp(const ImageSource& source) {
  const WebPData data{source.bytes.data(), source.bytes.size()};
  WebPDemuxState state = WEBP_DEMUX_PARSE_ERROR;
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> demuxer(
      WebPDemuxPartial(&data, &state), WebPDemuxDelete);
  if (state == WEBP_DEMUX_PARSE_ERROR) throw source.Damaged("its chunks cannot be read");
  if (state != WEBP_DEMUX_DONE) throw source.CutShort();
  WebPChunkIterator found{};
  if (WebPDemuxGetChunk(demuxer.get(), "EXIF", 1, &found) == 0) return kUpright;
  std::span exif(found.chunk.bytes, found.chunk.size);
  WebPDemuxReleaseChunkIterator(&found);
  // Some programs keep the six bytes "Exif\0\0" that precede these data in a JPEG.
  if (exif.size() > 6 && exif[0] == 'E') exif = exif.subspan(6);
  return OrientationIn(exif);
}

}  // namespace

DecodedFile DecodeWebp(const ImageSource& source) {
  WebPDecoderConfig config;
  if (WebPInitDecoderConfig(&config) == 0) throw source.Unsupported("an image for another libwebp");
  CheckWebp(WebPGetFeatures(source.bytes.data(), source.bytes.size(), &config.input), source);
  if (config.input.has_animation != 0) throw source.Unsupported("an animated WebP image");
  Image image = source.StartImage(config.input.height, config.input.width, /*stored_gray=*/false);
  config.output.colorspace = MODE_BGR;
  const std::unique_ptr<WebPDecBuffer, void (*)(WebPDecBuffer*)> output(&config.output,
                                                                        WebPFreeDecBuffer);
  CheckWebp(WebPDecode(source.bytes.data(), source.bytes.size(), &config), source);
  for (int64_t y = 0; y < image.height; ++y) {
    const uint8_t* pixel = output->u.RGBA.rgba + y * output->u.RGBA.stride;
    for (int64_t x = 0; x < image.width; ++x, pixel += 3) {
      AppendPixel(image, pixel[0], pixel[1], pixel[2]);
    }
  }
  const bool same_channels = image.channels == 3 && config.input.has_alpha == 0;
  return {TurnUpright(std::move(image), OrientationOfWebp(source)), ImageFormat::kWebp,
          same_channels};
}

}  // namespace doppio
