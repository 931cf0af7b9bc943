#include "data/sources/list_source.h"

#include <fmt/core.h>

#include <optional>
#include <vector>

#include "caffe.pb.h"
#include "data/images/resize.h"
#include "data/sources/image_fitter.h"
#include "data/sources/image_list.h"
#include "data/sources/listed_file.h"

namespace doppio {
namespace {

// Draws how many records rand_skip skips. Like the shuffle, the draw does not depend on the layer,
// so that two lists stay in step.
int64_t DrawSkip(const SourceOptions& options) {
  const uint32_t bound = options.settings.image_data_param().rand_skip();
  return bound == 0 ? 0
                    : static_cast<int64_t>(RandomStream(options.seed).Fork("skip").Below(0, bound));
}

class ListSource : public RecordSource {
 public:
  explicit ListSource(const SourceOptions& options)
      : options_(options),
        settings_(options.settings.image_data_param()),
        list_(ReadImageList(options.path, settings_.root_folder())),
        sampler_(options.SamplerFor(std::ssize(list_.images))),
        skip_(DrawSkip(options)) {
    const ImagePart first = Load(0, nullptr);
    try {
      fitter_.emplace(options, ImageView::Of(first), ChannelOrder::kBgr,
                      "set new_height and new_width");
    } catch (const Error& error) {
      throw FileOf(0).Fault(error.cause(), error.fix());
    }
    traits_ = {.records = std::ssize(list_.images),
               .fields = {fitter_->field(), {}},
               .encoded = true,
               .needs_decoding = true,
               .first_image = ImageView::Of(first).shape(),
               .list_bytes = HeapBytes(list_.images),
               .has_labels = list_.has_labels,
               .channel_order = fitter_->channel_order()};
    for (const ListedImage& image : list_.images) traits_.list_bytes += HeapBytes(image.name);
  }

  int64_t RecordAt(int64_t position) const override { return sampler_.RecordAt(position + skip_); }
  int64_t EpochAt(int64_t position) const override { return (position + skip_) / traits_.records; }

  Work Read(std::span<const Sample> samples, Batch batch) override {
    return WorkFor(options_, samples,
                   [this, batch](const Sample& sample) { Write(sample, batch); });
  }

  Work WillRead(std::span<const Sample> samples) override {
    return WorkFor(options_, samples,
                   [this](const Sample& sample) { FileOf(sample.record).WillRead(); });
  }

  void ReadLabels(int64_t record, int /*field*/, std::span<float> values) override {
    values[0] = static_cast<float>(list_.images[record].label);
  }

  std::string KeyOf(int64_t record) override {
    return fmt::format("{:08}_{}", record, list_.images[record].name);
  }

  std::string ReadStored(int64_t record) override { return FileOf(record).Content(); }

 private:
  ListedFile FileOf(int64_t record) const {
    return {options_.path, list_.images[record].line, settings_.root_folder(),
            list_.images[record].name};
  }

  ImagePart Load(int64_t record, const ChoosePart& choose) const {
    const ColorMode mode = settings_.is_color() ? ColorMode::kColor : ColorMode::kGray;
    if (settings_.new_height() == 0) return FileOf(record).ReadPart(mode, choose);
    const Image image = FileOf(record).Read(mode);
    return ImagePart::Whole(Resize(image, {0, 0, image.height, image.width}, settings_.new_height(),
                                   settings_.new_width()));
  }

  void Write(const Sample& sample, Batch batch) const {
    const ImagePart image = Load(sample.record, fitter_->PartFor(sample));
    fitter_->Fit(ImageView::Of(image), sample, batch, [&](const Error& error) {
      return FileOf(sample.record).Fault(error.cause(), error.fix());
    });
    *RowOf<float>(batch, 1, sample) = static_cast<float>(list_.images[sample.record].label);
  }

  const SourceOptions options_;
  const caffe::ImageDataParameter& settings_;
  const ImageList list_;
  const Sampler sampler_;
  const int64_t skip_;
  std::optional<ImageFitter> fitter_;
};

}  // namespace

std::unique_ptr<RecordSource> OpenListSource(const SourceOptions& options) {
  return std::make_unique<ListSource>(options);
}

}  // namespace doppio
