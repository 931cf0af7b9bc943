#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/fork.h"
#include "format/io/output_guard.h"
#include "layers/hdf5_output.h"
#include "runtime/net.h"

namespace doppio {

// Throws Error if several of `ranks` ranks would write the same file for the layer, or if the file
// of `rank` would replace a file of the user's.
void RequireOwnFile(const Hdf5Output& output, int rank, int ranks);

// The files of a job's HDF5Output layers. Each gathers in memory all batches that this rank's layer
// sees, and is written whole. It must outlive the runs of the Plans that it records.
class BatchFiles {
 public:
  explicit BatchFiles(const Job& job) : job_(job) {}
  BatchFiles(const BatchFiles&) = delete;
  BatchFiles& operator=(const BatchFiles&) = delete;

  // From now on, keeps what the HDF5Output layers of the net see. Throws Error if a
  // file could not be written, or if `runs` more batches would be too many for it.
  void Record(Net& net, int64_t runs = 1);
  // Writes the files that have new batches. Requires: no run is under way. Throws Error.
  void Save();

  bool empty() const { return files_.empty(); }
  struct Extent {
    int64_t rows = 0;
    uint32_t checksum = 0;  // The checksum of those rows in the first dataset.
  };
  // What each file has gathered, by its layer's file_name.
  std::map<std::string, Extent> Extents() const;
  // Refills a file's rows in memory with the first `extent.rows` rows on disk, unless the file has
  // been removed. Throws Error.
  void Resume(const std::string& file_name, Extent extent);

 private:
  struct Dataset {
    Shape sample;
    std::vector<float> values;
  };
  struct File {
    const Net* net = nullptr;
    std::string layer;
    std::string file_name;
    LayerOrigin origin;
    OutputFile output;
    std::array<Dataset, 2> datasets;
    uint32_t checksum = 0;
    bool saved = true;
    // The processes that have added the first batch, and the last. The file is the first one's.
    std::optional<ProcessMark> first_adder;
    ProcessMark last_adder;

    void RequireRoom(int64_t more_floats) const;
    void Append(std::span<const std::span<const float>> batches);
  };

  // Connects the HDF5Output layers of a graph that is about to run to their files. Throws Error.
  void Connect(const Net& net, const Graph& graph);
  File& FileFor(const Net& net, const Hdf5Output& output);

  const Job& job_;
  std::list<File> files_;
};

}  // namespace doppio
