#include "data/convert/mnist.h"

#include <fmt/core.h>

#include <array>
#include <span>
#include <vector>

#include "base/error.h"
#include "base/progress_bar.h"
#include "base/shape.h"
#include "data/convert/gzip_reader.h"
#include "data/stores/datum.h"
#include "data/stores/store_writer.h"

namespace doppio {
namespace {

// An IDX file is big-endian: a magic number, the extent of each axis, and then the items.
constexpr uint32_t kImagesMagic = 0x803;  // Unsigned bytes, three axes.
constexpr uint32_t kLabelsMagic = 0x801;  // Unsigned bytes, one axis.

// Beyond this, keys of eight digits would not be in order.
constexpr int64_t kMaxItems = 100'000'000;
// Keeps a damaged header from taking all memory.
constexpr int64_t kMaxItemBytes = int64_t{1} << 28;

constexpr std::string_view kDownloadAgain = "download the file again";

std::string_view ItemsOf(uint32_t magic) { return magic == kImagesMagic ? "images" : "labels"; }

class IdxFile {
 public:
  IdxFile(const std::string& path, uint32_t magic) : file_(path), items_(ItemsOf(magic)) {
    ExpectMagic(magic);
    std::vector<int64_t> extents(magic & 0xff);
    for (int64_t& extent : extents) extent = ReadNumber();
    shape_ = Shape(extents);
    if (shape_.Count() == 0 || shape_[0] > kMaxItems || shape_.CountFrom(1) > kMaxItemBytes) {
      throw Error(path, fmt::format("the header's size, {}, is out of range", shape_.ToString()),
                  kDownloadAgain);
    }
    item_.resize(shape_.CountFrom(1));
  }

  // The number of items, then the extents of one.
  const Shape& shape() const { return shape_; }

  // Returns the next item's bytes, which are valid until the next call.
  std::span<const uint8_t> NextItem() {
    if (!file_.Read(item_)) {
      throw Error(file_.path(),
                  fmt::format("the file is cut short: it holds {} of the {} {} in its header",
                              items_read_, shape_[0], items_),
                  kDownloadAgain);
    }
    if (++items_read_ == shape_[0]) {
      file_.ExpectEnd(fmt::format("the {} {} in its header", shape_[0], items_), kDownloadAgain);
    }
    return item_;
  }

 private:
  uint32_t ReadNumber() {
    std::array<uint8_t, 4> bytes{};
    if (!file_.Read(bytes)) {
      throw Error(file_.path(), "the file is too short for an IDX header", kDownloadAgain);
    }
    uint32_t number = 0;
    for (const uint8_t byte : bytes) number = number << 8 | byte;
    return number;
  }

  void ExpectMagic(uint32_t expected) {
    const uint32_t magic = ReadNumber();
    if (magic == expected) return;
    if (magic == kImagesMagic || magic == kLabelsMagic) {
      throw Error(file_.path(), fmt::format("the file holds {}, not {}", ItemsOf(magic), items_),
                  "give the images first and the labels second");
    }
    const bool web_page = magic >> 24 == '<';
    throw Error(file_.path(),
                web_page ? "the file is a web page, as a failed download leaves"
                         : fmt::format("the file starts with {:#010x}, but IDX {} start with "
                                       "{:#010x}",
                                       magic, items_, expected),
                fmt::format("give a file of {} in MNIST's format, plain or gzipped", items_));
  }

  GzipReader file_;
  std::string_view items_;  // For messages.
  Shape shape_;
  std::vector<uint8_t> item_;
  int64_t items_read_ = 0;
};

}  // namespace

int64_t ConvertMnist(const std::string& images_path, const std::string& labels_path,
                     const std::string& store_path, Backend backend) {
  IdxFile images(images_path, kImagesMagic);
  IdxFile labels(labels_path, kLabelsMagic);
  const int64_t count = images.shape()[0];
  if (labels.shape()[0] != count) {
    throw Error(labels_path,
                fmt::format("the file has {} labels, but \"{}\" has {} images", labels.shape()[0],
                            images_path, count),
                "give both files of the training set, or both of the test set");
  }
  const Shape record_shape = images.shape().With(0, 1);
  StoreWriter writer(store_path, backend);
  ProgressBar bar({"Converting", count});
  for (int64_t i = 0; i < count; ++i, bar.Advance()) {
    const int label = labels.NextItem()[0];
    writer.Append(fmt::format("{:08}", i), SerializeDatum(record_shape, images.NextItem(), label));
  }
  writer.Finish();
  return count;
}

}  // namespace doppio
