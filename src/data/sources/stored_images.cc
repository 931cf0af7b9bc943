#include "data/sources/stored_images.h"

#include <algorithm>

#include "caffe.pb.h"
#include "data/sources/batch_feed.h"
#include "data/sources/datum_source.h"
#include "data/sources/datum_store.h"
#include "data/sources/image_list.h"
#include "data/sources/listed_file.h"
#include "format/prototxt/layer_types.h"

namespace doppio {
namespace {

constexpr int64_t kImagesSurveyed = 32;

void Count(const ImageView& image, StoredImages& images) {
  if (images.channels == 0) images = {image.channels, image.height, image.width, image.is_float};
  if (image.height != images.height || image.width != images.width)
    images.height = images.width = 0;
}

StoredImages SurveyStore(const caffe::LayerParameter& layer, const LayerOrigin& origin) {
  DatumStore store({SourceForRank(layer.data_param().source(), 0, 1), origin}, Access::kInOrder);
  StoredImages images;
  DatumScratch scratch;
  for (int64_t index = 0; index < std::min(store.size(), kImagesSurveyed); ++index) {
    const StoreEntry entry = store.At(index);
    Count(store.Unpack(entry.key, store.Parse(entry), ColorModeOf(layer), scratch), images);
  }
  return images;
}

StoredImages SurveyList(const caffe::ImageDataParameter& p) {
  if (p.new_height() > 0) return {p.is_color() ? 3 : 1, p.new_height(), p.new_width()};
  const std::string path = SourceForRank(p.source(), 0, 1);
  const std::vector<ListedImage> listed = ReadImageList(path, p.root_folder()).images;
  StoredImages images;
  for (int64_t index = 0; index < std::min(std::ssize(listed), kImagesSurveyed); ++index) {
    const ListedFile file{path, listed[index].line, p.root_folder(), listed[index].name};
    Count(ImageView::Of(file.Read(p.is_color() ? ColorMode::kColor : ColorMode::kGray)), images);
  }
  return images;
}

}  // namespace

StoredImages SurveyImages(const caffe::LayerParameter& layer, const LayerOrigin& origin) {
  if (HasFlag(layer.type(), LayerFlags::kReadsStore)) return SurveyStore(layer, origin);
  try {
    return SurveyList(layer.image_data_param());
  } catch (const Error& error) {
    throw origin.Fault(error);
  }
}

}  // namespace doppio
