#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "doppio/net.h"

namespace doppio::api {

// A blob as a host layer sees it, row-major.
struct HostBlob {
  std::vector<int64_t> shape;
  std::vector<float> values;
  std::vector<float> gradient;  // Has the size of `values` during Backward.

  // Changes the shape, and the number of values with it. Throws for a negative extent.
  void Reshape(std::vector<int64_t> new_shape);
};

// The blobs of one host layer. They belong to the layer's object, and keep their contents from one
// call to the next.
struct HostBlobs {
  std::vector<HostBlob> bottoms;
  std::vector<HostBlob> tops;
  std::vector<HostBlob> parameters;
};

struct HostLayerSettings {
  std::string name;
  // The layer's python_param { param_str: "..." }, Caffe's one field for free text.
  std::string settings;
  Phase phase = Phase::kTest;
  // A layer that reads data must give each rank other records. In a solver's test net and in a
  // command's TEST phase it is told rank 0 of 1, since a test deals its batches to the ranks.
  int rank = 0;
  int ranks = 1;
};

// A layer that may keep state, and whose tops may change their shapes with the data. Each net has
// an object of its own on each rank. Its methods run on the thread that runs the net, as those
// of a layer in Caffe do, and may throw.
class HostLayer {
 public:
  virtual ~HostLayer() = default;

  // Called once, when the net is loaded; the bottoms have shapes and hold zeros. A layer that
  // learns adds its parameters here, with their first values.
  virtual void Setup(const HostLayerSettings& /*settings*/, HostBlobs& /*blobs*/) {}
  // Gives the tops their shapes. It is called after Setup, and before each Forward.
  virtual void Reshape(HostBlobs& blobs) = 0;
  // Writes the tops, and may reshape them first. As in Caffe, later layers see what it writes into
  // its bottoms, and what it writes into its parameters is kept.
  virtual void Forward(HostBlobs& blobs) = 0;
  // From the gradients of the tops, writes those of the parameters, and of each bottom for which
  // `propagate_down` is true. Those gradients start as zeros. It is called only if some gradient is
  // needed.
  virtual void Backward(HostBlobs& blobs, const std::vector<bool>& propagate_down) = 0;

  // A job is refused if a layer without bottoms gives all ranks the same batches. One that draws
  // its records at random says so here, since its ranks may agree a few times by chance.
  virtual bool IsRandom() const { return false; }
};

// Makes `type` known to all nets of this process, those of RunCommandLine too. Throws Error if the
// type exists.
void RegisterHostLayer(const std::string& type, std::function<std::unique_ptr<HostLayer>()> make);

}  // namespace doppio::api
