#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/shape.h"
#include "graph/filler.h"

namespace doppio {

// Floats [begin, begin + count) of a flat buffer.
struct Range {
  int64_t begin = 0;
  int64_t count = 0;

  int64_t end() const { return begin + count; }
  bool operator==(const Range&) const = default;
};

// A blob that outlives a step. One shared among layers is still one Parameter.
struct Parameter {
  std::string layer;  // The first layer that names it.
  int position = 0;   // Its index among that layer's blobs.
  Shape shape;
  Filler filler;
  std::vector<float> initial;  // Values written in the net's file; they replace the filler.
  float lr_mult = 1;
  float decay_mult = 1;
  Range range;  // ParameterTable::Add sets it.
};

// The parameters of all nets of a job, laid end to end. Values, gradients and solver history are
// flat buffers with this one layout, so a bucket of gradients is just a Range.
class ParameterTable {
 public:
  // The loss travels with the gradients, next to the first layer's, which are finished last.
  static constexpr Range kLossRange{.begin = 0, .count = 1};

  // One blob of a layer. Its shape differs from its parameter's under `share_mode: PERMISSIVE`.
  struct Use {
    int parameter = 0;
    Shape shape;
  };

  // Returns the new parameter's index.
  int Add(Parameter parameter);
  int size() const { return static_cast<int>(parameters_.size()); }
  Parameter& operator[](int index) { return parameters_[index]; }
  const Parameter& operator[](int index) const { return parameters_[index]; }
  // The length of a flat buffer, in floats.
  int64_t floats() const { return floats_; }

  // Reserves room among the values for what a layer carries from one batch to the next. That starts
  // as zeros, and is not learnt. A later call with the same key returns the first call's range.
  Range ReserveState(const std::string& key, int64_t count);
  const std::map<std::string, Range>& states() const { return states_; }

  // Nets share parameters by the names of their layers. The first net to have a layer fixes its
  // blobs; BlobsOf gives null until then.
  void SetBlobsOf(const std::string& layer, std::vector<Use> blobs);
  const std::vector<Use>* BlobsOf(const std::string& layer) const;

 private:
  static constexpr int64_t kAlignment = 16;  // A cache line.

  Range Reserve(int64_t count);

  std::vector<Parameter> parameters_;
  std::map<std::string, Range> states_;
  std::map<std::string, std::vector<Use>> blobs_of_layer_;
  int64_t floats_ = kAlignment;
};

}  // namespace doppio
