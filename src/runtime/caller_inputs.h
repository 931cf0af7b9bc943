#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/buffer.h"
#include "runtime/net.h"

namespace doppio {

// Throws Error if the net has a MemoryData layer. For commands, where nothing could feed it.
void RefuseMemoryData(const Net& net);

// What a program gives one net's Input and MemoryData layers. Methods throw Error, and then change
// nothing. It must outlive the runs of the Plans that it serves.
class CallerInputs {
 public:
  // `graph` has the shapes of the net's file. Unless `may_reshape`, they must stay so.
  CallerInputs(Net& net, const Graph& graph, bool may_reshape);
  CallerInputs(const CallerInputs&) = delete;
  CallerInputs& operator=(const CallerInputs&) = delete;

  // The tops of the Input layers, in the file's order.
  const std::vector<std::string>& blob_names() const { return blob_names_; }
  const Shape& ShapeOf(const std::string& blob) const;
  // Copies the values, which the blob then holds in every run.
  void SetBlob(const std::string& blob, const Shape& shape, std::span<const float> values);

  // The arrays, which are not copied, are read like a store: shard after shard, wrapping round. A
  // layer's first arrays stand at the net's own position, so that a resumed job goes on where it
  // stopped; later ones start at their first record.
  void SetRecords(const std::string& layer, std::span<const float> records,
                  std::span<const float> labels);
  void SetBatchSize(const std::string& layer, int64_t batch_size);
  // Throws unless every MemoryData layer has records.
  void RequireRecords() const;

  // Those that differ from the file's, for a PlanRequest.
  const std::map<std::string, Shape>& changed_shapes() const { return changed_shapes_; }
  // Makes the runs of this Plan of the net read these inputs. Requires: it has their shapes.
  void Serve(CompiledNet& compiled);

  // Is called after each of those runs, with all its inputs; none if the rank had no shard.
  using RunObserver =
      std::function<void(const CompiledNet&, const StepState*, std::span<const void* const>)>;
  void Observe(RunObserver observer) { observer_ = std::move(observer); }

 private:
  class FedProgram;

  struct Blob {
    Shape written_shape;
    Buffer values;  // Empty until it is set.
  };
  struct MemorySource {
    LayerOrigin origin;
    std::string records_top;
    std::string labels_top;
    std::span<const float> records;
    std::span<const float> labels;
    // The shard with that serial starts at that record.
    int64_t serial = 0;
    int64_t record = 0;
  };

  const Shape& CurrentShape(const std::string& top) const;
  void Reshape(const std::string& top, const Shape& shape);
  MemorySource& SourceNamed(const std::string& layer);
  int64_t FirstRecordOf(const MemorySource& source, int64_t serial) const;
  void Fill(int64_t serial, const Graph& graph, std::span<const void*> addresses);

  Net& net_;
  bool may_reshape_;
  std::vector<std::string> blob_names_;
  std::map<std::string, Blob> blobs_;  // By top, of both kinds of layer.
  std::map<std::string, Shape> changed_shapes_;
  std::vector<MemorySource> sources_;
  std::set<const CompiledNet*> served_;
  RunObserver observer_;
};

}  // namespace doppio
