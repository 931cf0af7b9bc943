#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "format/prototxt/net_definition.h"
#include "layers/net_outline.h"
#include "runtime/feed/store_feed.h"
#include "runtime/feed/tensor.h"

namespace doppio {

// What a program gives one net's Input and MemoryData layers, and the constant tops of its
// DummyData layers. Methods throw Error, and then change nothing.
class CallerFeed {
 public:
  // `progress` tells how many shards the net has consumed. All references must outlive the feed.
  CallerFeed(const NetDefinition& definition, const NetOutline& outline,
             const NetProgress& progress);

  // The tops of the Input layers, in the file's order.
  const std::vector<std::string>& blob_names() const { return blob_names_; }
  // Whether the top holds what SetBlob has given it, since its layer writes nothing.
  bool Fills(TopId top) const { return filled_.contains(top); }
  const Shape& ShapeOf(const std::string& blob) const;
  // The blob then holds these values in every run. Requires: Fills is true of its first top.
  void SetBlob(const std::string& blob, Tensor values);

  // The arrays, which are not copied, are read like a store: shard after shard, wrapping round. A
  // layer's first arrays stand at the net's own position, so that a resumed job goes on where it
  // stopped; later ones start at their first record.
  void SetRecords(const std::string& layer, std::span<const float> records,
                  std::span<const float> labels);
  void SetBatchSize(const std::string& layer, int64_t batch_size);
  // Throws unless every MemoryData layer among `layers` has records.
  void RequireRecords(LayerRange layers) const;
  // Throws if the net has a MemoryData layer. For commands, where nothing could feed it.
  void RefuseMemoryData() const;

  // By top, the shapes that differ from the file's.
  std::map<std::string, Shape> changed_shapes() const;
  // Returns the present shape of a top of an Input or MemoryData layer.
  const Shape& CurrentShape(const std::string& top) const { return blobs_.at(top).shape; }

  // Gives the MemoryData layers among `layers` the records of the shard with that serial, if
  // they have any.
  void Next(LayerRange layers, int64_t serial);
  // What a top holds now. Until it is set, that is zeros, or the constant of its filler.
  const Tensor& ValuesOf(const std::string& top);
  // Ends a step of `shards` shards. The MemoryData layers outside `layers` keep their positions.
  void EndStep(LayerRange layers, int64_t shards);

 private:
  struct Blob {
    Shape written_shape;
    Shape shape;
    Tensor values;
    float constant = 0;
  };
  struct MemorySource {
    int layer = 0;
    LayerOrigin origin;
    std::string records_top;
    std::string labels_top;
    std::span<const float> records;
    std::span<const float> labels;
    // The shard numbered `serial` starts at `record`.
    int64_t serial = 0;
    int64_t record = 0;
  };

  MemorySource& SourceNamed(const std::string& layer);
  int64_t FirstRecordOf(const MemorySource& source, int64_t serial) const;

  const NetDefinition& definition_;
  const NetProgress& progress_;
  std::vector<std::string> blob_names_;
  std::set<TopId> filled_;
  std::map<std::string, Blob> blobs_;  // By the name of a top.
  std::vector<MemorySource> sources_;
};

}  // namespace doppio
