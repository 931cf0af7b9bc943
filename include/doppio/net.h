#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "doppio/session.h"

namespace doppio::api {

// A copy of a blob, laid out as in Caffe on every device: row-major, and images as N x C x H x W.
struct Blob {
  std::vector<int64_t> shape;
  std::vector<float> values;
};

enum class Phase { kTrain, kTest };

struct NetOptions {
  std::vector<std::string> weights{};  // .caffemodel files, loaded in order.
  Phase phase = Phase::kTest;
  std::vector<std::string> stages{};
  std::optional<int> level{};
};

// A net with its weights. Every method may throw Error. One for a bad name, size or shape changes
// nothing. After one in mid-run, such as for a bad label, the net cannot run again.
class Net {
 public:
  // `model` is the path of a prototxt.
  Net(const Session& session, const std::string& model, const NetOptions& options = {});
  Net(Net&& other) noexcept;
  Net& operator=(Net&& other) noexcept;
  ~Net();

  // Each in the order of the net's file.
  std::vector<std::string> layer_names() const;
  std::vector<std::string> blob_names() const;
  std::vector<std::string> input_names() const;

  // Copies `values` into a top of an Input layer, which holds zeros until then. The second form
  // also reshapes it, and with it the net; a solver's nets keep the shapes of their files.
  void SetInput(const std::string& blob, std::span<const float> values);
  void SetInput(const std::string& blob, std::span<const float> values,
                const std::vector<int64_t>& shape);
  std::vector<int64_t> input_shape(const std::string& blob) const;

  // Gives a MemoryData layer its records, N x C x H x W, and one label for each. They are not
  // copied, and must stay valid while the net runs on them. They are read from the first on, batch
  // by batch, wrapping round. Give all ranks the same arrays: they take different batches.
  void SetMemoryData(const std::string& layer, std::span<const float> records,
                     std::span<const float> labels);
  // From the next batch on. A solver's nets keep the batch sizes of their files.
  void SetBatchSize(const std::string& layer, int64_t batch_size);

  // Runs one batch, and returns the net's outputs and any other `blobs`, by name. Data layers give
  // each rank a batch of its own. Each new set of input shapes and `blobs` is compiled once.
  std::map<std::string, Blob> Forward(const std::vector<std::string>& blobs = {});

  // The layer's weights, biases and statistics, in Caffe's order.
  std::vector<Blob> Parameters(const std::string& layer) const;

  // Writes the files of HDF5Output layers, with all batches so far. Destroying the net, or its
  // solver, does so too, but can only log a failure.
  void FlushHdf5Output();

 private:
  friend class Solver;
  class Impl;
  explicit Net(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace doppio::api
