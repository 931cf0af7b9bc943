#pragma once

#include <map>
#include <memory>
#include <vector>

#include "device/device.h"
#include "layers/net_outline.h"
#include "plan/compile.h"
#include "runtime/feed/tensor.h"

namespace doppio {

class Net;
struct Job;

// All that makes the Plans of some layers differ from any others of a job.
struct SegmentRequest {
  enum class Form {
    kOnePlan,
    kSplit,  // The backward pass is a Plan of its own.
    // One Plan that goes over a batch a second time. It writes no file, no running sum and no
    // recurrent state.
    kRepeat,
  };
  struct Result {
    TopId top;
    float loss_weight = 0;
    // Whether the caller gives this result a gradient to go backward from.
    bool is_given_gradient = false;

    bool operator==(const Result&) const = default;
  };

  int net = 0;
  LayerRange layers;  // None of them is a host layer.
  Form form = Form::kOnePlan;
  std::map<TopId, Shape> cuts;  // The shapes of the tops that they take from earlier layers.
  std::map<int, Shape> fed;     // The shapes of the inputs that they take from the Feed.
  int64_t samples = 0;          // Unless it is 0, only this many samples of each batch are run.
  std::vector<Result> results;
  std::vector<TopId> wanted_gradients;
  CompileOptions options;

  // Gives the cuts and the fed inputs the shapes that they have in `blobs`.
  void TakeShapes(const PassBlobs& blobs);
  bool operator==(const SegmentRequest&) const = default;
};

// Returns a request for `layers` with the shapes of the net's file and the job's options, and
// without any results yet.
SegmentRequest RequestFor(const Job& job, const Net& net, LayerRange layers);

// Builds the request's layers for the request's shapes, before any compiler pass. Throws Error.
NetOutline OutlineOf(Net& net, const SegmentRequest& request);

// A Plan on a device. It must not move, since the Program keeps the Plan's address.
struct LoadedPlan {
  Plan plan;
  std::unique_ptr<Program> program;
};

// Loads the Plan of CompileHandover, with the job's options beside those given. Throws Error.
void LoadHandover(Job& job, const std::vector<Contribution>& contributions, CompileOptions options,
                  LoadedPlan& loaded);

// Some layers of a net, compiled for the shapes of their inputs.
class Segment {
 public:
  // Throws Error.
  Segment(Job& job, Net& net, SegmentRequest request);
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;

  const SegmentRequest& request() const { return request_; }
  // Requires: one of the segment's layers makes that top.
  const Shape& shape(TopId top) const { return shapes_.at(top); }
  const LoadedPlan& forward() const { return forward_; }
  // Returns the Plan with the backward pass: forward(), unless the segment is split. It is null
  // without a backward pass.
  const LoadedPlan* backward() const;

  // Returns the addresses of the inputs for a run of `loaded`, which is forward() or backward().
  // Throws Error for a gradient of another size than its top.
  std::vector<const void*> InputsOf(const LoadedPlan& loaded, const PassBlobs& blobs,
                                    TensorsByTop& gradients) const;
  // Read and ReadResults require that forward() has just run, and ReadGradients that backward()
  // has.
  StoredBlob Read(size_t result) const;
  void ReadResults(TensorsByTop& tops) const;
  void ReadGradients(TensorsByTop& gradients) const;

 private:
  SegmentRequest request_;
  std::map<TopId, Shape> shapes_;
  std::vector<int64_t> states_;  // The keys of PassBlobs::states that a repeat reads.
  LoadedPlan forward_;
  LoadedPlan backward_;
};

}  // namespace doppio
