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
  uint64_t random_seed = 0;  // For fillers, dropout and data. All ranks take that of rank 0.
};

struct LayerInfo {
  std::string name;
  std::string type;
  std::vector<std::string> bottoms;
  std::vector<std::string> tops;
  std::vector<float> loss_weights;  // For each top.
  std::vector<std::vector<int64_t>> parameter_shapes;
  std::vector<int>
      parameter_ids;  // Blobs that are shared, also among a solver's nets, have one id.
};

struct BackwardOptions {
  // Gradients to start from, by blob. A gradient given for a loss replaces its loss_weight.
  std::map<std::string, std::span<const float>> gradients{};
  bool losses = true;                // Whether the net's other losses count too.
  std::vector<std::string> blobs{};  // The blobs whose gradients are wanted.
};

struct Gradients {
  std::map<std::string, Blob> blobs;
  // By layer. The gradient of a frozen parameter is zero.
  std::map<std::string, std::vector<Blob>> parameters;
};

// A net with its weights. Every method may throw Error. An Error for a bad name, size or shape
// changes nothing. After an Error during a run, such as for a bad label, the net cannot run again.
class Net {
 public:
  // Loads the net from the prototxt at the path `model`.
  Net(const Session& session, const std::string& model, const NetOptions& options = {});
  Net(Net&& other) noexcept;
  Net& operator=(Net&& other) noexcept;
  ~Net();

  // These four lists are in the order of the net's file.
  std::vector<std::string> layer_names() const;
  std::vector<std::string> blob_names() const;
  std::vector<std::string> input_names() const;
  std::vector<LayerInfo> layers() const;
  // Returns the sorted names of the tops that no layer takes.
  std::vector<std::string> output_names() const;
  // Returns the shape of every blob, given the inputs' present shapes.
  std::map<std::string, std::vector<int64_t>> blob_shapes() const;

  // Copies `values` into a top of an Input layer, which holds zeros until then. The second form
  // also reshapes it, and with it the net.
  void SetInput(const std::string& blob, std::span<const float> values);
  void SetInput(const std::string& blob, std::span<const float> values,
                const std::vector<int64_t>& shape);
  std::vector<int64_t> input_shape(const std::string& blob) const;

  // Gives a MemoryData layer its records, N x C x H x W, and one label for each. They are not
  // copied, and must stay valid while the net runs on them. They are read from the first on, batch
  // by batch, wrapping round. Give all ranks the same arrays: they take different batches.
  void SetMemoryData(const std::string& layer, std::span<const float> records,
                     std::span<const float> labels);
  // Sets the batch size of a MemoryData layer, from the next batch on.
  void SetBatchSize(const std::string& layer, int64_t batch_size);

  // Runs one batch, and returns the net's outputs and any other `blobs`, by name. Data layers give
  // each rank a batch of its own.
  std::map<std::string, Blob> Forward(const std::vector<std::string>& blobs = {});
  // Runs only the layers numbered `start` through `end`, on what earlier ones have left or SetBlob
  // has written.
  std::map<std::string, Blob> ForwardFromTo(int start, int end,
                                            const std::vector<std::string>& blobs = {});

  // The methods from loss to SaveHdf5 are local to this rank: other ranks need not call them.

  // The weighted sum of the losses among the layers that the last of those two calls has run.
  float loss() const;
  // Whether the net holds the blobs of a batch, from Forward or from a solver with keep_last_batch.
  bool has_batch() const;
  // Returns the named blobs of the last batch. A blob that was fused away is recomputed with the
  // inputs and weights of that batch. Requires: has_batch().
  std::map<std::string, Blob> Blobs(const std::vector<std::string>& names);
  // Returns the gradients of the loss for the last batch and the weights that it ran with. It
  // changes nothing. Requires: has_batch().
  Gradients Backward(const BackwardOptions& options = {});

  // The methods from shape_of to BackwardFromTo treat blobs as Caffe does: each has data and a
  // diff, which hold what a layer or the program has written last. At first that is zeros, except
  // that the diff of a loss is its weight.

  std::vector<int64_t> shape_of(const std::string& blob) const;
  // Lets the shapes of all blobs follow those of the inputs.
  void Reshape();
  std::map<std::string, Blob> Data(const std::vector<std::string>& blobs);
  void SetBlob(const std::string& blob, std::span<const float> values,
               const std::vector<int64_t>& shape);
  std::map<std::string, Blob> Diffs(const std::vector<std::string>& blobs);
  void SetDiff(const std::string& blob, std::span<const float> values);
  // Whether SetDiff has changed the diff of an output. A solver's own passes do not see that.
  bool has_written_seeds() const;
  // Goes from layer `start` down to layer `end`, with the data, diffs and weights as they are now.
  // Returns the gradients of the parameters by layer; one that the pass has not reached has no
  // values. Naming the `blobs` whose diffs will be read saves computing them again.
  std::map<std::string, std::vector<Blob>> BackwardFromTo(
      int start, int end, const std::vector<std::string>& blobs = {});

  // Returns the layer's weights, biases and statistics, in Caffe's order.
  std::vector<Blob> Parameters(const std::string& layer) const;
  Blob Parameter(const std::string& layer, int index) const;
  // A number that grows whenever the weights may have changed.
  int64_t weights_version() const;
  // Overwrites blob `index` of a layer. In a solver, this and LoadWeights change the weights of all
  // its nets, and its next step gives the edits of any rank to all.
  void SetParameter(const std::string& layer, int index, std::span<const float> values);
  void LoadWeights(const std::string& path);  // Loads a .caffemodel, matching layers by name.
  // Writes a .caffemodel; in HDF5 if the name ends in ".h5".
  void Save(const std::string& path) const;
  void SaveHdf5(const std::string& path) const;

  // Writes the files of HDF5Output layers, with all batches so far. Destroying the net, or its
  // solver, does so too, but can only log a failure.
  void FlushHdf5Output();

 private:
  friend class Solver;
  class Impl;
  explicit Net(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

// Returns the sorted names of all layer types, with those that the program has registered.
std::vector<std::string> LayerTypes();

}  // namespace doppio::api
