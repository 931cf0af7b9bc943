#pragma once

#include <string>
#include <utility>
#include <vector>

#include "base/shape.h"
#include "caffe.pb.h"
#include "format/io/stored_blob.h"
#include "format/onnx/onnx_import.h"

namespace doppio::importer {

using BlobId = int;

struct DraftLayer {
  caffe::LayerParameter settings;  // Its name is only a wish, and it lists no blobs yet.
  std::vector<BlobId> bottoms;
  std::vector<BlobId> tops;
  std::vector<StoredBlob> weights;

  bool Learns() const;
};

// A net in the making, whose blobs are numbers. It may have layers that nothing needs.
class NetDraft {
 public:
  // Adds the layer with a new top for each shape, and returns the tops.
  std::vector<BlobId> Add(DraftLayer layer, const std::vector<Shape>& shapes);

  int size() const { return static_cast<int>(layers_.size()); }
  Shape shape(BlobId blob) const { return blobs_[blob].shape; }
  // The reference lasts until the next Add.
  const DraftLayer& producer(BlobId blob) const { return layers_[blobs_[blob].layer]; }
  // Whether the blob depends on a learnable weight, or on a normalisation that is to get some.
  bool is_learnt(BlobId blob) const { return blobs_[blob].is_learnt; }

  // Returns the layers that the outputs need, with distinct names, merged and working in place
  // where people would write them so. Each output is a blob and the name that it is to have.
  ImportedNet Finish(const std::vector<std::pair<BlobId, std::string>>& outputs) &&;

 private:
  struct Blob {
    Shape shape;
    int layer = 0;
    bool is_learnt = false;
    int readers = 0;  // Finish counts them. An output has one more.
    std::string name;
  };

  bool IsNeeded(const DraftLayer& layer) const;
  void MergeIntoProducer(DraftLayer& layer);
  void CountReadersAndMerge();
  bool WorksInPlace(const DraftLayer& layer) const;

  std::vector<DraftLayer> layers_;
  std::vector<Blob> blobs_;
};

// Returns a name that needs no escapes in a prototxt and can stand in a flag.
std::string PlainName(const std::string& name);

}  // namespace doppio::importer
